// Each photo's script calls this. A script element is the one way to read data beside a local page.
function showFindings(findings) {
  document.currentScript.findings = findings;
}

// It resolves to a new SVG image and the photo's findings, or rejects with the file that is missing.
function loadPhoto({ link, width, height }) {
  const loaded = (element, address) => new Promise((resolve, reject) => {
    element.onload = () => resolve(element);
    element.onerror = () => reject(decodeURIComponent(address));
  });
  const image = document.createElementNS("http://www.w3.org/2000/svg", "image");
  for (const [name, value] of Object.entries({ href: `${link}.jpg`, width, height, preserveAspectRatio: "none" }))
    image.setAttribute(name, value);
  const picture = new Image();
  picture.src = `${link}.jpg`;
  const script = document.createElement("script");
  script.src = `${link}.js`;
  document.body.append(script);
  return Promise.all([loaded(picture, `${link}.jpg`), loaded(script, `${link}.js`)])
    .then(() => (script.findings ? { image, ...script.findings } : Promise.reject(decodeURIComponent(`${link}.js`))))
    .finally(() => script.remove());
}
