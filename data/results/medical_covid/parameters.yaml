# One collection gives every concept's examples and its negatives. With 108 patients, an AUROC is known to about 0.1,
# so the finding counts as learned only from about 0.7.
dataset: table
source: covid_cxr/metadata.csv
columns: {image: filename, patient: patientid, report: clinical_notes, labels: finding}
findings: [COVID-19]
lexicon: covid
model: hf:facebook/dinov2-small
layers: [dinov2.encoder.layer.2, dinov2.encoder.layer.5, dinov2.encoder.layer.8, dinov2.encoder.layer.11]
frozen: true
image_size: 224
set_size: 15
n_sets: 8
baseline_sets: 5
