// Gives a page of the site its data and the charts' library. They are scripts, as nothing else loads from a folder.

const siteRoot = new URL("..", document.currentScript.src), siteEdition = new URL(document.currentScript.src).search;
const received = new Map(), loads = new Map();
window.goldrunReceive = (name, data) => received.set(name, data);

function loadScript(name, query) {
  const load = (onload, fail) => document.head.append(element("script", {
    src: new URL(`${name}.js${query}`, siteRoot), onload,
    onerror: () => (loads.delete(name), fail(new Error(`The site has no ${name}.js. If the store has it, goldrun dashboard makes it again.`))),
  }));
  if (!loads.has(name)) loads.set(name, new Promise(load));
  return loads.get(name);
}

async function loadData(folder, name, query) {
  if (!/^[\w-]+$/.test(name)) throw new Error(`The site has nothing called ${name}.`);
  await loadScript(`${folder}/${name}`, query);
  return received.get(`${folder}/${name}`);
}

const loadLibrary = () => loadScript("assets/plotly", siteEdition);
/** A run's model, and its cases with their packed data. */
const loadRun = (run) => loadData("runs", run, siteEdition);
/** A model's runs and series. They change every night, so no browser may keep them. */
const loadModel = async (key) => JSON.parse(await unpack(await loadData("models", key, `?${Date.now()}`)));
