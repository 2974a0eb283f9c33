// Sorts, filters and pages the run list. The address holds the state, as in #agent=a&sort=-fni&page=2.
// It only moves rows that the page already has and sets plain text, so it never makes markup from a string.
"use strict";

const PAGE_SIZE = 100;
const collator = new Intl.Collator("en", { numeric: true });
const SHOWS = {
  troubled: (run) => run.hasFailed || run.flags.length > 0,
  failed: (run) => run.hasFailed,
  flagged: (run) => run.flags.length > 0,
  clean: (run) => !run.hasFailed && run.flags.length === 0,
};
const FILTERS = {
  q: (run, words) => words.toLowerCase().split(/\s+/).every((word) => run.text.includes(word)),
  show: (run, name) => Object.hasOwn(SHOWS, name) && SHOWS[name](run),
  paper: (run, name) => run.paper === name,
  agent: (run, name) => run.agent === name,
  mode: (run, name) => run.mode === name,
  outcome: (run, name) => run.outcome === name,
  flag: (run, name) => run.flags.includes(name),
  seal: (run, name) => run.seal === name,
};

// The style hides the rows until the first page is chosen, since laying out thousands takes seconds.
document.documentElement.classList.add("scripted");
document.addEventListener("DOMContentLoaded", () => new RunList());

function runOf(row) {
  const [paper, name, standing, seal] = row.cells;
  return {
    row,
    paper: paper.textContent,
    agent: row.dataset.agent,
    mode: row.dataset.mode,
    outcome: row.dataset.outcome,
    flags: row.dataset.flags?.split(" ") ?? [],
    hasFailed: "failed" in row.dataset,
    seal: seal.textContent,
    text: `${paper.textContent}/${name.textContent} ${standing.textContent}`.toLowerCase(),
  };
}

function runsIn(page) {
  return [...page.querySelector("table.runs").tBodies[0].children].map(runOf);
}

// An unknown number comes last in either direction.
function sorted(runs, heading, direction) {
  const isText = heading.classList.contains("text");
  const keyed = runs.map((run) => {
    const text = run.row.cells[heading.cellIndex].textContent;
    return { run, key: isText ? text : parseFloat(text.replaceAll(",", "")) };
  });
  const byText = (a, b) => direction * collator.compare(a.key, b.key);
  const byNumber = (a, b) => isNaN(a.key) - isNaN(b.key) || direction * (a.key - b.key) || 0;
  return keyed.sort(isText ? byText : byNumber).map(({ run }) => run);
}

function element(id) {
  return document.getElementById(id);
}

class RunList {
  constructor() {
    this.form = element("filters");
    this.table = document.querySelector("table.runs");
    this.headings = [...this.table.tHead.rows[0].cells];
    this.runs = runsIn(document);
    this.headings.forEach((heading) => this.makeSortable(heading));
    this.form.addEventListener("input", ({ target }) => this.change({ [target.name]: target.value }));
    this.form.addEventListener("submit", (event) => event.preventDefault());
    element("clear").addEventListener("click", () => this.clear());
    element("previous").addEventListener("click", () => this.turnTo(this.page - 1));
    element("next").addEventListener("click", () => this.turnTo(this.page + 1));
    window.addEventListener("hashchange", () => this.readAddress());
    window.addEventListener("beforeprint", () => this.showRows(this.matches));
    window.addEventListener("afterprint", () => this.update());
    document.addEventListener("edition", (event) => this.takeEdition(event));
    this.state = new URLSearchParams();
    this.readAddress();
    this.table.classList.add("ready");
  }

  makeSortable(heading) {
    const button = document.createElement("button");
    button.type = "button";
    button.className = "sort";
    button.textContent = heading.firstChild.textContent;
    heading.firstChild.replaceWith(button);
    const key = heading.dataset.key;
    const [first, second] = heading.classList.contains("text") ? [key, `-${key}`] : [`-${key}`, key];
    button.addEventListener("click", () => this.change({ sort: this.state.get("sort") === first ? second : first }));
  }

  // live.js offers a newer edition of the page, while sw inspect serves it.
  takeEdition(event) {
    event.preventDefault();
    const fresh = event.detail;
    const focusedLink = document.activeElement.closest("tbody a")?.getAttribute("href");
    this.runs = runsIn(fresh);
    for (const field of fresh.querySelectorAll("#filters select")) {
      const own = this.form.elements[field.name];
      if (own.textContent !== field.textContent) {
        own.replaceChildren(...field.children);
      }
    }
    for (const part of ["#words", ".definitions"]) {
      if (!document.querySelector(part).isEqualNode(fresh.querySelector(part))) {
        document.querySelector(part).replaceWith(fresh.querySelector(part));
      }
    }
    this.readAddress();
    const links = [...this.table.querySelectorAll("a")];
    links.find((link) => link.getAttribute("href") === focusedLink)?.focus({ preventScroll: true });
  }

  readAddress() {
    // The link that skips to the content changes the address too, and must not clear the filters.
    if (location.hash === "#main") {
      this.writeAddress();
    }
    this.state = new URLSearchParams(location.hash.slice(1));
    for (const field of this.form.elements) {
      const value = this.state.get(field.name) ?? "";
      // A link may name what this sweep lacks. The field then says so, and no run matches.
      if (field.options && ![...field.options].some((option) => option.value === value)) {
        field.add(new Option(value, value));
      }
      field.value = value;
    }
    this.update();
  }

  writeAddress() {
    history.replaceState(null, "", `#${this.state}`);
  }

  change(values) {
    for (const [name, value] of Object.entries({ page: "", ...values })) {
      if (value) {
        this.state.set(name, value);
      } else {
        this.state.delete(name);
      }
    }
    this.writeAddress();
    this.update();
  }

  clear() {
    this.form.reset();
    this.change(Object.fromEntries(Object.keys(FILTERS).map((name) => [name, ""])));
    this.form.elements.q.focus();
  }

  turnTo(page) {
    this.change({ page });
    this.table.parentElement.focus({ preventScroll: true });
    this.form.scrollIntoView();
  }

  update() {
    const filters = Object.entries(FILTERS).filter(([name]) => this.state.get(name));
    this.matches = this.runs.filter((run) => filters.every(([name, passes]) => passes(run, this.state.get(name))));
    this.sort(this.state.get("sort") ?? "");
    const pages = Math.max(Math.ceil(this.matches.length / PAGE_SIZE), 1);
    this.page = Math.min(Math.max(parseInt(this.state.get("page")) || 1, 1), pages);
    this.showRows(this.matches.slice((this.page - 1) * PAGE_SIZE, this.page * PAGE_SIZE));

    const all = `${this.runs.length.toLocaleString("en")} ${this.runs.length === 1 ? "run" : "runs"}`;
    element("count").textContent = filters.length ? `${this.matches.length.toLocaleString("en")} of ${all}` : all;
    element("clear").hidden = filters.length === 0;
    element("pager").hidden = pages === 1;
    element("page").textContent = `Page ${this.page} of ${pages}`;
    element("previous").disabled = this.page === 1;
    element("next").disabled = this.page === pages;
  }

  sort(order) {
    const isDescending = order.startsWith("-");
    const heading = this.headings.find((one) => one.dataset.key === order.replace(/^-/, ""));
    this.headings.forEach((one) => one.removeAttribute("aria-sort"));
    if (heading) {
      heading.setAttribute("aria-sort", isDescending ? "descending" : "ascending");
      this.matches = sorted(this.matches, heading, isDescending ? -1 : 1);
    }
  }

  showRows(runs) {
    const body = document.createElement("tbody");
    runs.forEach((run) => body.append(run.row));
    this.table.tBodies[0].replaceWith(body);
  }
}
