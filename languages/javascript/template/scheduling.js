// A node with the label is kept for pods with the same value. The emptiest node is best.

/** @import * as Scheduling from 'quarterdeck:policy/scheduling@0.1.0' */
import { allocatable, free, labelColumn, labelId } from 'quarterdeck:policy/candidates@0.1.0';

import { readSettings } from './settings.js';

/** @type {typeof Scheduling.place} */
export function place(pod, nodeCount) {
  const { label } = readSettings();
  const value = pod.labels.find(({ key }) => key === label)?.value;
  const ours = value === undefined ? undefined : labelId(label, value);
  // A column has one entry for each node. Amounts are BigInts, and 0 stands for no label.
  const [owners, offered, left] = [labelColumn(label), allocatable('cpu'), free('cpu')];
  const [kept, scores] = [/** @type {number[]} */ ([]), new Uint16Array(nodeCount)];
  for (let node = 0; node < nodeCount; node++) {
    if (owners[node] !== 0 && owners[node] !== ours) kept.push(node);
    scores[node] = (10_000 * Math.max(Number(left[node]), 0)) / Math.max(Number(offered[node]), 1);
  }
  return { rejections: [{ reason: 'it is kept for other pods', nodes: Uint32Array.from(kept) }], scores };
}
