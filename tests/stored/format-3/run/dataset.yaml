# What unetkit takes this data set to be. Edit what is wrong, and give this file as DATA.
unetkit_dataset: 1

# Paths start from this folder, which starts from this file. Correct it if the data moves.
folder: '../data'
last_seen_in: '/tmp/study/data'

# Nothing shows that the values number objects.
label_kind: classes
# Masks usually mark it with 0, and nothing speaks against that.
background: 0
# Each value in the masks is a class.
classes: {foreground: 255}
channels: []
# The images state none. Write CT for Hounsfield units.
modality: null

# Pairing: images images/*.png, masks masks/*.png
# Patients: Nothing shows that two cases come from one patient.
# part is train, validation or test. If no case is in the validation part, training holds out some. A case is
# labelled, by a person, unless its status or labelled_by says otherwise.
cases:
- {name: case_0, image: images/case_0.png, mask: masks/case_0.png, patient: case_0, part: validation}
- {name: case_1, image: images/case_1.png, mask: masks/case_1.png, patient: case_1, part: train}
- {name: case_2, image: images/case_2.png, mask: masks/case_2.png, patient: case_2, part: train}
