async function refreshPage() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(15000) });
  const newDocument = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const details of document.querySelectorAll("details[open]")) {
    newDocument.getElementById(details.id)?.setAttribute("open", "");
  }
  const newPage = newDocument.getElementById("page");
  if (!newPage) throw new Error("the response has no #page element");
  // Replacing the DOM would clear the user's text selection.
  if (getSelection().isCollapsed) document.getElementById("page").replaceWith(newPage);
}

(async () => {
  const offlineBanner = document.getElementById("offline");
  for (let elapsedMs = 0; ; ) {
    // Rendering competes with the poll loop for CPU, so the interval grows with the response time.
    await new Promise((resolve) => setTimeout(resolve, Math.min(Math.max(2000, 20 * elapsedMs), 30000)));
    await new Promise(requestAnimationFrame);
    const startMs = performance.now();
    offlineBanner.hidden = await refreshPage().then(() => true, () => false);
    elapsedMs = performance.now() - startMs;
  }
})();
