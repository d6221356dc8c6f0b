// report.html: one run, whose documents are in the page.
const embedded = new Map(JSON.parse($("#data").textContent));
const embeddedSource = {
  item: (row) => embedded.get(keyOf(row)),
  texts: () => Object.fromEntries([...embedded].map(([key, item]) => [key, item.blocks?.filter((block) => !EVIDENCE.includes(block.kind)).map((block) => block.text)])),
};

start(async (here) => {
  const drawn = await runView(embedded.get("run"), embeddedSource, here);
  return { ...drawn, body: h("main", { tabindex: -1 }, drawn.body) };
});
