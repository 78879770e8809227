dataset: table
source: covid_cxr/metadata.csv
columns: {image: filename, patient: patientid, report: clinical_notes, labels: finding}
findings: [COVID-19]
lexicon: covid
size: 224
epochs: 8
learning_rate: 3e-4
set_size: 15
n_sets: 8
baseline_sets: 3
