# A unetkit plan. Edit it and give it back with `unetkit train DATA --config FILE`.
# Delete a value, and the planner chooses it again to suit the others.

format: 3
model: auto
preset: null

preprocessing:
  # As in the files.
  image_dims: 2
  # Intensities have no fixed scale, so each image is scaled by the values of its own content.
  normalisation: [{kind: robust_zscore}]
  extra_windows: []
  size: null
  spacing_mm: null
  assumed_spacing_mm: null
  # The structures are fine or the images small, so the usual resolution is kept.
  scale: [1.0, 1.0]
  neighbour_slices: 0
  axes: null

network:
  # It does half of a U-Net's work, so it learns from more patches.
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
  encoder_size: null
  encoder_mean: null
  encoder_std: null
  encoder_licence: null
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
  # A third of the patches are drawn around the foreground.
  foreground_share: 0.33
  # Set in the plan that you gave.
  weigh_rare_classes: true
  # Each core takes its own part of the batch, which is faster, above all on a busy machine.
  replicas: 2
  origin_step: 1
  # The objects have no usual pose, so patches are flipped and turned freely.
  augmentation:
    flip_axes: [0, 1]
    warp_share: 0.81
    rotation_degrees: 180.0
    zoom: 0.24
    stretch: 0.08
    elastic_px: 0.0
    contrast: 0.32
    brightness: 0.24
    gamma: 0.24
    colour: 0.0
    noise: 0.06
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
  validation_share: 0.12

prediction:
  planes: {axial: 1.0}
  fit_planes: false
  clean_up:
    largest_component: false
    min_voxels: 0
    protected_voxels: 0
    ignore_flows: false
  # Stray components are removed only if that improves the validation cases.
  fit_clean_up: true
  window_step: null
  level: null
  mean_of_levels: false
