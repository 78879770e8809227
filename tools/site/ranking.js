// Sphinx adds this to its search. A term's definition comes first, and of two equal finds the earlier lesson's.
Scorer.score = ([page, title, anchor, description, score]) => {
  const isDefinition = page === "glossary" && anchor !== "";
  const lesson = Number(page.match(/^notebooks\/(\d+)/)?.[1] ?? 0);
  return score + (isDefinition ? 100 : 0) - lesson / 1000;
};
