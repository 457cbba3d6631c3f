# A unetkit plan. Edit it and give it back with `unetkit train DATA --config FILE`.
# Delete a value, and the planner chooses it again to suit the others.

format: 2
model: auto
preset: null

preprocessing:
  # As in the files.
  image_dims: 2
  # Intensities have no fixed scale, so each image is scaled by its own mean and deviation.
  normalisation: [{kind: zscore}]
  size: null
  spacing_mm: null
  assumed_spacing_mm: null
  # The structures are fine or the images small, so the usual resolution is kept.
  scale: [1.0, 1.0]
  neighbour_slices: 0
  axes: null

network:
  # Half of a U-Net's work, so twice the steps.
  architecture: lean-unet
  # The images are 2D pictures.
  spatial_dims: 2
  # Set in the plan that you gave.
  widths: [8, 16]
  # Deep enough to span the patch.
  strides: [[2, 2]]
  norm: batch
  up: transposed
  padding: zeros
  dropout: 0.0
  dropout_kind: element
  dropout_in: all
  # A small network learns this from scratch in less time than a large encoder takes to run.
  encoder: null
  freeze_encoder: false
  deep_supervision: false
  output_level: 0
  mean_of_heads: false
  classifier: false
  coarse_head: false

training:
  # Set in the plan that you gave.
  patch: [32, 32]
  # Set in the plan that you gave.
  batch: 4
  pretrained: false
  planes: [axial]
  # A third of the patches hold foreground, each class equally often.
  foreground_share: 0.33
  origin_step: 1
  # The objects have no usual pose, so patches are flipped and turned freely.
  augmentation:
    flip_axes: [0, 1]
    warp_share: 0.5
    rotation_degrees: 180.0
    zoom: 0.15
    stretch: 0.05
    elastic_px: 0.0
    contrast: 0.1
    brightness: 0.15
    colour: 0.0
    noise: 0.0
  separation: null
  weight_map: null
  # Cross-entropy learns fast, and Dice keeps a small class from being ignored.
  losses: {ce: 1.0, dice: 1.0}
  head_weights: null
  adversarial: null
  # Muon needs fewer steps than Adam or SGD. The rates fall to zero as the budget runs out.
  optimiser:
    kind: muon
    rate: 0.008
    muon_rate: 0.03
    encoder_rate: null
    momentum: 0.9
    weight_decay: 0.0
    warm_up: 0.03
  stages: []
  frozen: []
  keep: last
  # Held out by patient, to score the model and choose its clean-up.
  validation_share: 0.3333

prediction:
  planes: {axial: 1.0}
  fit_planes: false
  clean_up: {largest_component: false, min_voxels: 0}
  # Stray components are removed only if that improves the validation cases.
  fit_clean_up: true
  window_step: null
  level: null
  mean_of_levels: false
