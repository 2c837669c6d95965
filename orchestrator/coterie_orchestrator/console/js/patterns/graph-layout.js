// Places a graph's nodes in layers, from the top down.

export const NODE = { width: 164, height: 50 };
const GAP = { x: 20, y: 42 };
const MARGIN = 4;
// An edge that passes through a layer takes a place in it, so that it crosses no node.
const PASSAGE_WIDTH = 8;

/** The nodes in layers. Each comes after all that it needs. */
export function layersOf(nodes) {
  const unmet = new Map(nodes.map((node) => [node.id, node.needs.length]));
  const feeds = new Map(nodes.map((node) => [node.id, []]));
  for (const node of nodes) for (const need of node.needs) feeds.get(need).push(node);
  const isFreed = ({ id }) => unmet.set(id, unmet.get(id) - 1).get(id) === 0;
  const layers = [];
  let layer = nodes.filter((node) => !node.needs.length);
  while (layer.length) {
    layers.push(layer);
    layer = layer.flatMap(({ id }) => feeds.get(id)).filter(isFreed);
  }
  return layers;
}

/** Gives the drawing's size, each node's corner, and each edge's path. */
export function layOut(nodes) {
  const places = new Map();
  const edges = [];
  const rows = layersOf(nodes).map(() => []);
  const add = (depth, place) => rows[depth][rows[depth].push({ ...place, depth }) - 1];
  for (const [depth, layer] of layersOf(nodes).entries()) {
    for (const node of layer) {
      const place = add(depth, { node, width: NODE.width, above: [] });
      places.set(node.id, place);
      for (const need of node.needs) {
        const way = [places.get(need)];
        while (way.at(-1).depth + 1 < depth) {
          const last = way.at(-1);
          way.push((last.passage ??= add(last.depth + 1, { width: PASSAGE_WIDTH, above: [last] })));
        }
        place.above.push(way.at(-1));
        edges.push({ from: need, to: node.id, way: [...way, place] });
      }
    }
  }
  const widthOf = (row) => row.reduce((sum, place) => sum + place.width + GAP.x, -GAP.x);
  const width = Math.max(...rows.map(widthOf)) + 2 * MARGIN;
  const pull = ({ above }) => above.reduce((sum, place) => sum + place.x, 0) / (above.length || 1);
  for (const row of rows) {
    let left = (width - widthOf(row)) / 2;
    for (const place of row.sort((a, b) => pull(a) - pull(b))) {
      place.x = left + place.width / 2;
      place.y = MARGIN + place.depth * (NODE.height + GAP.y);
      left += place.width + GAP.x;
    }
  }
  return {
    width,
    height: rows.length * (NODE.height + GAP.y) - GAP.y + 2 * MARGIN,
    nodes: [...places.values()].map(({ node, x, y }) => ({ node, x: x - NODE.width / 2, y })),
    edges: edges.map(({ from, to, way }) => ({ from, to, path: pathAlong(way) })),
  };
}

function pathAlong([first, ...rest]) {
  const curves = rest.map(({ x, y, node }, index) => {
    const [from, middle] = [(rest[index - 1] ?? first).x, y - GAP.y / 2];
    const end = node ? "m-3.5-5 3.5 4.5 3.5-4.5" : `v${NODE.height}`;
    return `C${from} ${middle} ${x} ${middle - 6} ${x} ${y - 6}v6${end}`;
  });
  return `M${first.x} ${first.y + NODE.height}${curves.join("")}`;
}
