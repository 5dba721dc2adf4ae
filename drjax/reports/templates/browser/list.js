// The table of photos, which sorts and is a single stop for the Tab key.
class PhotoList {
  #body;
  #headings;
  #onChoose;
  chosen = null;

  constructor(table, { onChoose }) {
    this.#body = table.tBodies[0];
    this.#headings = [...table.tHead.rows[0].cells];
    this.#onChoose = onChoose;
    this.#body.onclick = ({ target }) => this.choose(target.closest("tr"));
    this.#body.onkeydown = (event) => {
      const direction = { ArrowUp: -1, ArrowDown: 1 }[event.key];
      if (!direction) return;
      event.preventDefault();
      event.stopPropagation();
      this.step(direction);
    };
    this.#headings.forEach((heading, column) => {
      heading.onclick = () => {
        const order = heading.getAttribute("aria-sort");
        this.sortBy(column, order ? order === "ascending" : column > 0);
      };
    });
  }

  get rows() {
    return [...this.#body.rows];
  }

  choose(row) {
    if (!row || row === this.chosen) return;
    const hadFocus = this.#body.contains(document.activeElement);
    if (this.chosen) {
      this.chosen.removeAttribute("aria-current");
      this.chosen.tabIndex = -1;
    }
    this.chosen = row;
    row.setAttribute("aria-current", "true");
    row.tabIndex = 0;
    row.scrollIntoView({ block: "nearest" });
    if (hadFocus) row.focus();
    this.#onChoose(row);
  }

  step(direction) {
    this.choose(direction > 0 ? this.chosen.nextElementSibling : this.chosen.previousElementSibling);
  }

  sortBy(column, descending) {
    for (const heading of this.#headings) heading.removeAttribute("aria-sort");
    this.#headings[column].setAttribute("aria-sort", descending ? "descending" : "ascending");
    const compare = new Intl.Collator(undefined, { numeric: true }).compare;
    const text = (row) => row.cells[column]?.textContent ?? "";
    // Photos that were not analysed stay on top, where nobody takes them for healthy ones.
    const failed = (row) => column > 0 && !row.dataset.link;
    const rows = this.rows.sort((a, b) => failed(b) - failed(a) || (descending ? -1 : 1) * compare(text(a), text(b)));
    for (const row of rows) this.#body.append(row);
  }
}
