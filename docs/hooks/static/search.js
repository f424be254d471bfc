// Sphinx's search splits a query with this function. A pasted name, such as
// dgl.nn.pytorch.GraphConv or g.update_all(a, b), is looked up by its last part.
function splitQuery(query) {
  const pasted = query.trim().match(/^(?:\w+\.)*([a-z_]\w*)\s*(?:\(.*)?$/i);
  return pasted ? [pasted[1]] : query.split(/[^\p{Letter}\p{Number}_]+/u).filter(Boolean);
}
