// Keeps a page of `sw inspect` up to date. It changes only the nodes that differ, so the reader keeps their
// place, focus, selection, filters and open details.
(() => {
  "use strict";

  const SHORTEST_WAIT_MS = 3000;
  // A large page waits this many times as long as it took to bring up to date.
  const REST = 4;
  const PATIENCE_MS = 60000;
  const GONE = "sw inspect does not answer. Start it again, or mend the SSH tunnel.";
  const notice = document.getElementById("notice");
  // This says which details are open. Some go for a while, as the figures do when an agent is added.
  const wasOpen = new Map();
  let answeredAt = new Date();

  // Gives the first words of an element's heading, without a count and its plural, since those change.
  function titleOf(element) {
    const heading = element.firstElementChild;
    if (!heading?.matches("summary, h2, h3")) return "";
    const words = (heading.firstChild?.textContent ?? "").trim();
    return /^\d/.test(words) ? words.replace(/^[\d,]+|s$/g, "") : words;
  }

  // Gives the name by which a node is recognised in the next edition.
  function keyOf(node) {
    if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
    if (node.id) return `#${node.id}`;
    if (node.matches("tr")) return `TR ${node.querySelector("a")?.getAttribute("href") ?? ""}`;
    return `${node.nodeName} ${node.classList[0] ?? ""} ${titleOf(node)}`;
  }

  function patchAttributes(old, fresh) {
    // The reader opens and closes details.
    const isOurs = (name) => name !== "open";
    for (const name of old.getAttributeNames().filter(isOurs)) {
      if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    }
    for (const name of fresh.getAttributeNames().filter(isOurs)) {
      if (old.getAttribute(name) !== fresh.getAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    }
  }

  // Pairs each fresh child with the next old one that has its key, and removes the old ones that are left.
  function pairChildren(old, fresh) {
    const byKey = new Map();
    for (const child of [...old.childNodes].reverse()) {
      const key = keyOf(child);
      if (!byKey.has(key)) byKey.set(key, []);
      byKey.get(key).push(child);
    }
    const pairs = [...fresh.childNodes].map((child) => [byKey.get(keyOf(child))?.pop(), child]);
    for (const children of byKey.values()) children.forEach((child) => child.remove());
    return pairs;
  }

  function patchChildren(old, fresh) {
    const pairs = pairChildren(old, fresh);
    let next = old.firstChild;
    for (const [kept, wanted] of pairs) {
      if (kept) patch(kept, wanted);
      // Moving an element would reset its scrolling, so the text between elements gives way instead.
      while (kept?.nodeType === Node.ELEMENT_NODE && next && next.nodeType !== Node.ELEMENT_NODE) {
        const text = next;
        next = next.nextSibling;
        text.remove();
      }
      if (kept === next) next = next.nextSibling;
      else old.insertBefore(kept ?? wanted, next);
    }
  }

  function patch(old, fresh) {
    if (old.id === "now" || old.isEqualNode(fresh)) return;
    if (old.nodeType !== Node.ELEMENT_NODE) {
      old.nodeValue = fresh.nodeValue;
      return;
    }
    patchAttributes(old, fresh);
    patchChildren(old, fresh);
  }

  function patchMain(fresh) {
    const placeOf = (details) => `${keyOf(details.closest("section") ?? details)} ${keyOf(details)}`;
    for (const details of document.querySelectorAll("details")) wasOpen.set(placeOf(details), details.open);
    for (const details of fresh.querySelectorAll("details")) {
      details.open = wasOpen.get(placeOf(details)) ?? details.open;
    }
    patch(document.querySelector("main"), fresh.querySelector("main"));
  }

  function parse(html) {
    return new DOMParser().parseFromString(html, "text/html");
  }

  function show(news) {
    const focused = document.activeElement;
    if (news.html) {
      const fresh = parse(news.html);
      // A page whose own script arranges it takes the new edition itself, and cancels this event.
      const event = new CustomEvent("edition", { detail: fresh, cancelable: true });
      if (document.dispatchEvent(event)) patchMain(fresh);
      document.title = fresh.title;
      document.body.dataset.edition = news.edition;
    }
    const now = document.getElementById("now");
    if (now) patchChildren(now, parse(news.now).body);
    if (focused !== document.activeElement && focused?.isConnected) focused.focus({ preventScroll: true });
  }

  function tell(text) {
    if (notice.textContent !== text) notice.textContent = text;
  }

  // Returns the news, or throws an error whose message is for the reader.
  async function ask() {
    const address = `${location.pathname}?edition=${document.body.dataset.edition}`;
    let answer;
    let text;
    try {
      answer = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS) });
      text = await answer.text();
    } catch {
      throw new Error(GONE);
    }
    if (!answer.ok) throw new Error(text.slice(0, 700));
    return JSON.parse(text);
  }

  function whenVisible() {
    return new Promise((resolve) => {
      if (document.hidden) document.addEventListener("visibilitychange", resolve, { once: true });
      else resolve();
    });
  }

  async function follow() {
    let spent = 0;
    for (;;) {
      await new Promise((resolve) => setTimeout(resolve, Math.max(SHORTEST_WAIT_MS, REST * spent)));
      await whenVisible();
      try {
        const news = await ask();
        const began = performance.now();
        show(news);
        spent = performance.now() - began;
        answeredAt = new Date();
        tell(news.notice);
      } catch (error) {
        tell(`This page has stood still since ${answeredAt.toLocaleTimeString()}. ${error.message}`);
      }
    }
  }

  follow();
})();
