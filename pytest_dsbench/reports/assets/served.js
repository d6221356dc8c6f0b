// Documents come from `dsbench view`, and may change.
const IS_LIVE = true;

async function fetchDocument(path) {
  const response = await fetch(`data/${path.map(encodeURIComponent).join("/")}`).catch(() => {
    throw new Error("dsbench view does not answer. This page goes on once it is started again.");
  });
  const found = await response.json();
  if (!response.ok) throw new Error(found.problem);
  return found;
}
