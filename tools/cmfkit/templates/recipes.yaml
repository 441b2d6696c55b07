# How each head of the data folder becomes a template. `nasion_mm` (in the file's own LPS frame) and `turn_deg`
# define the template's frame; every other position is in that frame: x left, y back, z up.
head:
  file: anatomy/head.nii.gz
  nasion_mm: [93.1, 34, 125]
  turn_deg: [0, 0.7, 0.8]
  labels: {skull: [1], mandible: [2, 5], upper_crowns: [3], lower_crowns: [4]}
  canal_label: 5
  teeth:  # each jaw's label, and a point inside each left tooth from the midline back
    U: [3, [[3.5, 6, -61], [9.5, 8, -61], [15, 11, -61], [18.5, 17, -62], [20.5, 23, -62], [22, 30, -61], [22.5, 38, -57]]]
    L: [4, [[2.2, 5.5, -74], [6.5, 6.5, -74], [12, 9.5, -75], [17, 14, -73], [19, 21, -72], [22, 29.5, -71], [25, 40, -67]]]
atlas:
  file: anatomy/head_neck.nrrd
  nasion_mm: [7.5, -75, 44]
  turn_deg: [6, 3.8, 1.6]
  labels: {other_bone: [9, 11, 12, 13, 14, 15, 16, 17], skull: [10], mandible: [25]}
  holes_under: [ION-L, ION-R]
male:
  file: scans/nlm_male_head.nii.gz
  nasion_mm: [255.8, 157, 1163]
  turn_deg: [-5, 2.8, 1.1]
  sinuses_mm: [[24, 30, -40], [-24, 30, -40]]
  streak_boxes_mm:  # corners, and the HU that bone must reach there
    - [[-34, 14, -87], [34, 50, -72], 850]
    - [[34, 0, -87], [70, 48, -70], 9999]
    - [[-70, 0, -87], [-34, 48, -70], 9999]
  crowns_box_mm: [[-36, -5, -90], [36, 52, -72]]
  seed_boxes_mm:
    skull:
      - [[-95, -35, -25], [95, 215, 125]]
      - [[-34, -20, -78], [34, 60, -25]]
      - [[-95, 95, -42], [95, 215, -25]]
      - [[-14, -20, -82], [14, 14, -70]]
    mandible:
      - [[-60, 0, -140], [60, 52, -86]]
      - [[36, 50, -110], [60, 86, -50]]
      - [[-60, 50, -110], [-36, 86, -50]]
      - [[44, 77, -50], [58, 84, -36]]
      - [[-58, 77, -50], [-44, 84, -36]]
    other_bone:
      - [[-32, 84, -170], [32, 160, -58]]
      - [[-26, 56, -170], [26, 100, -108]]
      - [[-8, 82, -60], [8, 102, -48]]
female:
  file: scans/nlm_female_head.nii.gz
  nasion_mm: [252.9, 158, 1636]
  turn_deg: [-2, 0.6, 3.2]
  sinuses_mm: [[24, 30, -40], [-24, 30, -40]]
  crowns_box_mm: [[-25, -12, -87], [25, 14, -74]]
  seed_boxes_mm:
    skull:
      - [[-95, -35, -28], [95, 215, 125]]
      - [[-34, -20, -68], [34, 58, -25]]
      - [[-95, 86, -46], [95, 215, -25]]
    mandible:
      - [[-60, -10, -125], [60, 42, -78]]
      - [[36, 42, -100], [60, 74, -52]]
      - [[-60, 42, -100], [-36, 74, -52]]
      - [[44, 68, -52], [58, 76, -39]]
      - [[-58, 68, -52], [-44, 76, -39]]
    other_bone:
      - [[-32, 72, -170], [32, 150, -60]]
      - [[-22, 44, -170], [22, 90, -100]]
      - [[-8, 74, -62], [8, 90, -53]]
