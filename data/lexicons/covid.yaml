# Concepts that the case notes of the COVID-19 image collection mention often. See docs/medical.md.
consolidation: [consolidat*]
opacity: [opacit*, opacification, shadowing]
ground_glass: [ground glass, groundglass, ggo]
infiltrate: [infiltrat*]
peripheral:
  phrases: [peripheral*, periphery, subpleural]
  unless: [peripheral blood|oxygen|edema|oedema|vascular|line|neuropathy]
bilateral:
  phrases: [bilateral*, both lungs, both upper|lower|mid lobes|zones]
  unless: [bilateral crackles|crepitations|rales, bilateral basal lung crackles]
tube: [ett, ngt, et|ng|endotracheal|nasogastric|orogastric tube, intubated, central|jugular line, central venous line|catheter, cvl]
effusion:
  phrases: [effusion, pleural fluid]
  unless: [pericardial effusion]
