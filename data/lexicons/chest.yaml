# The 16 concepts of the FastCAV paper's Table 8. It publishes no phrases, so these are ours. See docs/medical.md.
air_bronchogram:
  phrases: [bronchogram, airbronchogram]
ards:
  phrases: [ards, respiratory distress syndrome, acute lung injury, diffuse alveolar damage]
blunt:
  phrases: [blunt*]
  unless: [blunt trauma|injury|force, blunt chest|thoracic|abdominal trauma|injury]
  parts: [costophrenic|cp angle|sulcus|sulci|recess]
  abnormal: [obscur*, obliterat*, effac*, loss]
cardiac_silhouette:
  parts: [cardiac|cardiomediastinal|heart|cardiopericardial silhouette|shadow|contour, cardiac and mediastinal silhouette|contour]
  abnormal: [enlarg*, large, widen*, prominent, prominence, globular]
  doubtful: [borderline]
cephalization:
  phrases:
    - cephali*
    - vascular|flow|zone|venous redistribution
    - upper lobe|zone diversion
    - upper lobe|zone venous|blood|vascular diversion
  unless: [cephalic]
congestion:
  phrases:
    - congestion|congested|cephalization|cephalisation
    - vascular|venous engorgement|prominence|redistribution|indistinctness
    - indistinct vascular
    - pulmonary venous hypertension
    - elevated|increased pulmonary venous pressure
  unless: [nasal|sinus|chest|hepatic congestion]
  parts: [vascularity, vasculature, pulmonary|central vessels, pulmonary vascular markings]
  abnormal: [engorg*, increased, prominent, prominence, indistinct*]
heart_size:
  phrases: [cardiomegaly, cardiac enlargement, increase in heart|cardiac size]
  parts:
    - heart
    - cardiac|cardiomediastinal|heart|cardiopericardial size|silhouette|shadow|contour
    - cardiac and mediastinal silhouette|contour
    - cardiothoracic ratio
  unless: [heart failure|disease|border|valve|surgery|rate|block]
  abnormal: [enlarg*, large, big, dilated, increased]
  doubtful: [borderline]
hilar_contour:
  parts: [hilar|hilum contour|silhouette|shadow|structure, hilar and mediastinal contour|silhouette, hila, hilum]
  abnormal: [abnormal*, enlarg*, prominent, prominence, lobulated, lobular, bulky, widen*]
hilar_engorgement:
  phrases: [hilar|perihilar engorgement|congestion|fullness, hilar|perihilar vascular engorgement|congestion|prominence]
  parts: [hila, hilum, hilar vessels|vasculature]
  abnormal: [engorg*, congested, full, fullness]
hilar_opacity:
  phrases:
    - hilar|perihilar|parahilar|infrahilar|suprahilar opacit*|opacification|infiltrat*|consolidation|haz*|densit*
    - hilar|perihilar|parahilar|infrahilar|suprahilar airspace|alveolar|interstitial|patchy|streaky|lung opacit*|opacification|disease|infiltrat*
interstitial_edema:
  phrases: [interstitial edema|oedema, interstitial pulmonary edema|oedema, interstitial and alveolar edema|oedema, kerley, septal lines]
interstitial_markings:
  phrases: [interstitial|reticular|reticulonodular marking|opacit*|pattern|infiltrat*|change, interstitial lung marking]
interstitial_prominence:
  phrases: [interstitial prominence, prominent interstitial]
  parts: [interstitium, interstitial marking, pulmonary interstitium]
  abnormal: [prominent, prominence, increased, coarse*, thicken*]
peribronchial_cuffing:
  phrases: [cuffing, peribronchial thickening, bronchial wall thickening]
pleural_fluid:
  phrases:
    - effusion
    - pleural|subpulmonic fluid
    - pleural and|or pericardial effusion
    - hydrothorax|hydropneumothorax|hemothorax|haemothorax
    - fluid in|within|along the pleural|fissure
    - fluid is seen|present|noted in|within the * pleural
    - fluid in|within|along the left|right|minor|major pleural|fissure
  unless: [pericardial|joint|knee|shoulder effusion]
vascular_marking:
  parts: [vascular|bronchovascular marking|pattern, vascularity, vasculature]
  abnormal: [increased, prominent, prominence, engorg*, indistinct*, crowd*, accentuat*]
