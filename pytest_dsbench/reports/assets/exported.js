// Documents are scripts beside the page, and each calls `loaded`.
const IS_LIVE = false;
const loaded = (found) => document.currentScript.deliver(found);

function fetchDocument(path) {
  return new Promise((resolve, reject) => {
    const script = h("script", { src: `dsbench-data/${path.map(encodeURIComponent).join("/")}.js` });
    const missing = path[0] === "compare" ? "comparison of these two runs. Run dsbench view to compare any two" : path.join(" ");
    script.deliver = resolve;
    script.onload = script.onerror = () => {
      script.remove();
      reject(new Error(`This export has no ${missing}.`));
    };
    document.head.append(script);
  });
}
