// Each correction adds a known change to the raw scores. All else is the calibration, as in `Label.estimate`.
const corrections = document.querySelector("#corrections");
const ratings = [...corrections.querySelectorAll("select")];
const sum = (values) => values.reduce((a, b) => a + b, 0);
const mean = (values) => sum(values) / values.length;
const dot = (weights, values) => sum(weights.map((weight, i) => weight * values[i]));
const fill = (phrase, values) => RULE.phrases[phrase].replace(/\{(\w+)\}/g, (_, key) => values[key]);

// As Python rounds: an exact half goes to the even side.
function fixed(value, decimals) {
  const half = Math.abs(value * 2 ** (decimals + 1)) % 2 === 1;
  const rounded = half ? (2 * Math.round((value * 10 ** decimals) / 2)) / 10 ** decimals : value;
  return rounded.toFixed(decimals).replace(/^-(?=[0.]+$)/, "");
}

function beside(value, limit, decimals, scale = 1) {
  const texts = [value, limit].map((number) => fixed(scale * number, decimals));
  return texts[0] !== texts[1] || value === limit || decimals >= 4 ? texts : beside(value, limit, decimals + 1, scale);
}

const percent = (chance) => (chance < 0.01 ? "<1%" : chance > 0.99 ? ">99%" : `${fixed(100 * chance, 0)}%`);

function threshold(limit, chance) {
  const text = beside(chance, limit, 0, 100)[1];
  return text % 100 ? `${text}%` : percent(limit);
}

function estimate(target, raw) {
  const scores = target.folds.map((fold, f) => dot(fold.weights, raw[f]) + fold.constant);
  const logits = target.folds.map((fold, f) => fold.offset.map((offset, i) => fold.slope * raw[f][i] + offset));
  const single = scores.length === 1;
  if (!target.words.length) {
    const [low, high] = target.scale ?? [-Infinity, Infinity];
    const rating = mean(scores.map((score) => Math.min(Math.max(score, low), high)));
    const chance = mean(logits.map(([logit]) => 1 / (1 + Math.exp(-logit))));
    return { score: single ? scores[0] : rating, rating, chance, index: fixed(rating, 0) - low };
  }
  const each = logits.map((own) => own.map((logit) => 1 / sum(own.map((other) => Math.exp(other - logit)))));
  const chances = target.words.map((_, i) => mean(each.map((own) => own[i])));
  const score = single ? scores[0] : dot(target.folds[0].weights.map(Math.sign), chances.map(Math.log));
  return { score, chances, chance: chances[target.finding], index: chances.indexOf(Math.max(...chances)) };
}

// The verdict, and the phrases of `wording.chances`.
function words(target, { rating, chance, chances, index }) {
  const { number, scale, thresholds, kind } = target;
  if (number) {
    const word = (value) => `${fixed(value, number.decimals)} ${number.unit}`.trim();
    const ends = { low: word(rating - number.margin), high: word(rating + number.margin) };
    return [word(rating), number.margin === null ? [] : [fill("interval", ends)]];
  }
  const phrases = [];
  const zone = thresholds.filter((limit) => chance >= limit).length;
  if (scale) phrases.push(fill("rating", { number: beside(rating, target.cutoff ?? rating, 1)[0], low: scale[0], high: scale[1] }));
  if (thresholds.length) {
    const limit = thresholds.reduce((a, b) => (Math.abs(b - chance) < Math.abs(a - chance) ? b : a));
    const exact = (chance >= 0.01 && chance <= 0.99) || ((limit < 0.02 || limit > 0.98) && chance > 1e-4 && chance < 0.9999);
    const own = exact ? `${beside(chance, limit, 0, 100)[0]}%` : percent(chance);
    const [low, high] = thresholds.map((end) => threshold(end, chance));
    const where = zone > 0 && zone < thresholds.length ? "between" : chance >= limit ? "reached" : "missed";
    const side = fill(where, { low, high, limit: threshold(limit, chance) });
    phrases.push(fill("chance", { kind, finding: target.findingWord, own, side }));
  }
  if (target.words.length > 2 && index !== target.finding) {
    phrases.push(fill("likeliest", { kind, word: target.words[index], own: percent(chances[index]) }));
  }
  return [target.verdicts[zone][index], phrases];
}

function draw(target, terms, score) {
  const fall = [...document.querySelectorAll("[data-target]")].find((each) => each.dataset.target === target.name);
  const text = (value) => fixed(value, 2).replace("-", "−");
  const ends = [target.baseline];
  for (const step of fall.querySelectorAll("[data-term]")) {
    const term = terms.get(step.dataset.term);
    const bar = step.querySelector(".track i");
    bar.className = term > 0 ? "for" : "against";
    bar.style.cssText = `--from: ${ends.at(-1)}; --to: ${ends.at(-1) + term}`;
    step.querySelector(".value").textContent = text(term).replace(/^\d/, "+$&");
    ends.push(ends.at(-1) + term);
  }
  fall.querySelector(".score b").style.setProperty("--from", score);
  fall.querySelector(".score .value").textContent = text(score);
  fall.querySelector(".score .detail").classList.toggle("off", !(score < target.scale?.[0] || score > target.scale?.[1]));
  fall.style.setProperty("--low", Math.min(...ends, ...target.limits));
  fall.style.setProperty("--high", Math.max(...ends, ...target.limits));
}

const outputs = [...document.querySelectorAll("[data-outcome]")];
const hints = outputs.map((output) => output.innerHTML);

function follow() {
  const changes = ratings.filter((select) => select.value).map((select) => RULE.changes[select.name][select.value]);
  RULE.targets.forEach((target, t) => {
    const raw = RULE.raw.map((own, f) => own.map((value, i) => value + sum(changes.map((change) => change.raw[f][i]))));
    const result = estimate(target, raw.map((own) => own.slice(target.first)));
    const terms = new Map(target.terms);
    for (const change of changes) {
      const moves = target.folds.map((fold, f) => dot(fold.weights, change.raw[f].slice(target.first)));
      terms.set(change.term, terms.get(change.term) + mean(moves));
    }
    const left = result.score - target.baseline - sum([...terms.values()]);
    if (target.folds.length > 1) terms.set("ensemble", terms.get("ensemble") + left);
    draw(target, terms, result.score);

    outputs[t].innerHTML = hints[t];
    if (!changes.length) return;
    const [verdict, phrases] = words(target, result);
    const points = RULE.checklist && !t ? `. ${RULE.checklist[0]}: ${RULE.checklist[1] + sum(changes.map((c) => c.points))}` : "";
    const strong = Object.assign(document.createElement("strong"), { textContent: verdict });
    const whose = `With your ${changes.length > 1 ? `${changes.length} corrections` : "correction"}: `;
    outputs[t].replaceChildren(whose, strong, phrases.length ? ` (${phrases.join("; ")})` : "", points);
  });
}

corrections.addEventListener("change", (event) => {
  if (!RULE.together) for (const select of ratings) if (select !== event.target) select.value = "";
  follow();
});
corrections.addEventListener("reset", () => {
  for (const select of ratings) select.value = "";
  follow();
});
