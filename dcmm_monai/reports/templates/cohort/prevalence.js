for (const panel of document.querySelectorAll(".prevalence")) {
  const inputs = [...panel.querySelectorAll("input")];
  const [ppv, npv] = panel.querySelectorAll("output");
  const own = Number(panel.dataset.own);
  const odds = (percent) => percent / (100 - percent);
  // By Bayes' rule, a predictive value's odds move by the same factor as the prevalence's.
  const show = (output, factor) => {
    const measured = JSON.parse(output.dataset.measured);
    const [value, ...ends] = measured.map((share) => ((100 * share * factor) / (share * factor + 1 - share)).toFixed(1));
    if (isNaN(factor)) output.value = "– (enter 0.1 to 99.9)";
    else if (measured[0] === null) output.value = "– (the model made no such call)";
    else if (factor === 1) output.value = output.defaultValue;
    else output.value = `${value}%` + (ends.length ? ` (${ends.join(" to ")})` : "");
  };
  const update = (source) => {
    const typed = source.value.normalize("NFKC").replace(",", ".").replace("%", "").trim();
    const percent = /^\d*\.?\d*$/.test(typed) && typed >= 0.1 && typed <= 99.9 ? Number(typed) : NaN;
    for (const input of inputs) if (input !== source && !isNaN(percent)) input.value = percent;
    const factor = percent === Number(own.toFixed(1)) ? 1 : odds(percent) / odds(own);
    show(ppv, factor);
    show(npv, 1 / factor);
  };
  panel.addEventListener("input", (event) => update(event.target));
  update(inputs[0]);
}
