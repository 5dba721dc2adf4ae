// The user's verdicts. The browser stores them, and they leave it as the file of `drjax review`.
//
// A photo's review is {file, identity, marks}. Its identity changes with the photo and with what the
// model found in it, so a review never lands on other marks. `marks` maps a mark's id to "accepted",
// "rejected" or "class:NAME".
class Reviews {
  static FORMAT = 1;

  #byIdentity = new Map();
  #onChange;

  constructor(identities, { onChange }) {
    this.#onChange = onChange;
    this.isStored = true;
    for (const identity of identities) this.#read(identity);
    // Another tab may show the same report.
    addEventListener("storage", ({ key }) => {
      const identity = key?.split(":")[1];
      if (!this.#byIdentity.has(identity)) return;
      this.#read(identity);
      onChange();
    });
  }

  get all() {
    return [...this.#byIdentity.values()].filter(Boolean);
  }

  of(photo) {
    return this.#byIdentity.get(photo.identity);
  }

  // Without a verdict, it takes the mark's verdict back.
  judge(photo, id, verdict) {
    const marks = { ...this.of(photo)?.marks, [id]: verdict };
    if (!verdict) delete marks[id];
    this.#write(photo.identity, Object.keys(marks).length ? { file: photo.file, identity: photo.identity, marks } : null);
  }

  // A photo with verdicts stays reviewed, so that no slip of a key loses them.
  setReviewed(photo, isReviewed) {
    if (Object.keys(this.of(photo)?.marks ?? {}).length) return this.#onChange();
    this.#write(photo.identity, isReviewed ? { file: photo.file, identity: photo.identity, marks: {} } : null);
  }

  asText() {
    return JSON.stringify({ drjax_review: Reviews.FORMAT, photos: this.all }, null, 1);
  }

  // It adds a saved file's verdicts to those here, and returns how many of its photos fit.
  add(text) {
    const { drjax_review: format, photos } = JSON.parse(text);
    if (format !== Reviews.FORMAT) throw new Error("it was not saved by this page");
    const fitting = photos.filter(({ identity }) => this.#byIdentity.has(identity));
    for (const review of fitting)
      this.#write(review.identity, { ...review, marks: { ...review.marks, ...this.of(review)?.marks } });
    return [fitting.length, photos.length];
  }

  #read(identity) {
    this.#byIdentity.set(identity, null);
    this.#withStorage(() => this.#byIdentity.set(identity, JSON.parse(localStorage.getItem(`drjax:${identity}`))));
  }

  #write(identity, review) {
    this.#byIdentity.set(identity, review);
    this.#withStorage(() => {
      if (review) localStorage.setItem(`drjax:${identity}`, JSON.stringify(review));
      else localStorage.removeItem(`drjax:${identity}`);
    });
    this.#onChange();
  }

  #withStorage(action) {
    try {
      action();
    } catch {
      this.isStored = false;
    }
  }
}
