# The roles of the parameters of a notebook that declares none. docs/scaling.md says how to declare them.
data: null  # any text may name a file or a folder
data_sets: [dataset]
scratch: [checkpoint_dir, parts_dir]
scratch_if: train
incidental: []
