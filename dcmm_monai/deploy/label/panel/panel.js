// The model's result beside the image. OHIF's MONAI Label plug-in shows only the mask, and hides the cause of an error.
(() => {
  "use strict";
  // The plug-in reads this server's address from a cookie, and would guess port 8000.
  document.cookie = `MONAILABEL_SERVER_URL=${escape(`${location.origin}/`)}; path=/ohif; SameSite=Strict`;

  // Strings become text nodes, so nothing from a model, a file or a user is read as HTML.
  const element = (tag, properties, ...children) => {
    const node = Object.assign(document.createElement(tag), properties);
    node.append(...children);
    return node;
  };
  const button = element("button", { hidden: true }, "Score this image");
  const content = element("div", { role: "status" });
  const heading = element("summary", {}, "Model’s result");
  const panel = element("details", { id: "dcmm-panel", open: true, hidden: true }, heading, button, content);
  document.body.append(panel);

  let latest = null; // what was last asked: { series, instance, nodes }
  let shown = null;

  function activeImage() {
    if (!document.querySelector(".cornerstone-viewport-element")) return null;
    const { viewportGridService: grid, displaySetService: sets, cornerstoneViewportService: views } = window.services;
    const { activeViewportId: id, viewports } = grid.getState();
    const [uid] = viewports.get(id)?.displaySetInstanceUIDs ?? [];
    const set = uid && sets.getDisplaySetByUID(uid);
    if (!set) return null;
    const instance = /\/instances\/([^/]+)/.exec(views.getCornerstoneViewport(id)?.getCurrentImageId?.() ?? "")?.[1];
    return { series: set.SeriesInstanceUID, instance };
  }

  // A result is never shown beside another image than its own.
  function update() {
    const image = activeImage();
    const own = latest && latest.series === image?.series && [undefined, image.instance].includes(latest.instance);
    const nodes = own ? latest.nodes : null;
    panel.hidden = !image || (!nodes && button.hidden);
    if (nodes !== shown) content.replaceChildren(...((shown = nodes) ?? []));
  }

  function describe({ lines, cautions, case_page: page, notice }) {
    return [
      ...cautions.map((caution) => element("p", { className: "flag" }, caution)),
      element("ul", {}, ...lines.map((line) => element("li", {}, line))),
      element("p", {}, element("a", { href: page, target: "_blank", rel: "noopener" }, "Open the case page")),
      element("p", { className: "notice" }, notice ?? ""),
    ];
  }

  async function follow(image, reply) {
    const asked = (latest = { ...image, nodes: [element("p", {}, "Working…")] });
    update();
    try {
      const response = await reply;
      const answers = await response.json();
      asked.nodes = response.ok ? describe(answers) : [element("p", { className: "flag" }, `No result. ${answers.detail}`)];
    } catch {
      asked.nodes = [element("p", { className: "flag" }, "No result. The server did not answer.")];
    }
    panel.open = true;
    update();
  }

  // The plug-in sends every point so far, so those of one nodule would be taken for the next one's.
  function clearPoints() {
    window.cornerstoneTools.annotation.state.removeAllAnnotations(); // as its own "Clear Points" does
    window.services.cornerstoneViewportService.getRenderingEngine().render();
  }

  const open = XMLHttpRequest.prototype.open;
  XMLHttpRequest.prototype.open = function (method, address, ...rest) {
    const url = new URL(address, location.href);
    if (url.pathname.startsWith("/infer/")) {
      const reply = new Promise((ended) => this.addEventListener("loadend", ended)).then(() => {
        if (this.status !== 200) return new Response(this.response, { status: this.status });
        clearPoints();
        return fetch(/<(.*)>/.exec(this.getResponseHeader("Link"))[1]);
      });
      follow({ series: url.searchParams.get("image") }, reply);
    }
    return open.call(this, method, address, ...rest);
  };

  // The plug-in opens only volumes, so a picture is scored from here.
  button.addEventListener("click", () => {
    const image = activeImage();
    const body = new FormData();
    body.append("params", JSON.stringify({ instance: image.instance }));
    follow(image, fetch(`/infer/classify?image=${encodeURIComponent(image.series)}`, { method: "POST", body }));
  });
  fetch("/info/")
    .then((response) => response.json())
    .then((info) => (button.hidden = !info.models?.classify));
  setInterval(update, 200);
})();
