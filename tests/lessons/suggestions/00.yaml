- says: "try `bound = 0.02` in the settings"
  parameters: {bound: 0.02}
- says: 'try `"green"` as its colour'
  code: |
    green = [image.copy() for image in plain]
    for image in green:
        ImageDraw.Draw(image).circle((112, 60), radius=22, fill="green")
    found = helpers.audit(toy, {"my mark": pairs(green[:25], plain[:25])}, horses, green[25:], "zebra").table.iloc[0]
    assert found.input_accuracy < 0.5
