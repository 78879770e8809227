- says: Try to change a horse's class with one switch
  code: |
    edits = [{name: is_present} for name in names.global_concepts for is_present in (True, False)]
    assert any(
        shown.explain(images[row], edit).prediction != shown.explain(images[row]).prediction
        for row in [chosen, *right[:3]]
        for edit in edits
    )
    run.show(*intervene(chosen, edits[0]))
- says: Try `heads = ["cbm", "cram_anywhere"]`
  parameters: {heads: [cbm, cram_anywhere]}
