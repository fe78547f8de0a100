// Pods go to spot nodes only when no other will do.

import { labelColumn, labelId } from 'quarterdeck:policy/candidates@0.1.0';
import { settings } from 'quarterdeck:policy/host@0.1.0';

/** @returns {{label: string, value: string}} */
function readSettings() {
  const { label = 'karpenter.sh/capacity-type', value = 'spot', ...unknown } = JSON.parse(settings());
  for (const key of Object.keys(unknown)) throw `unknown key ${key}`;
  if (typeof label !== 'string' || typeof value !== 'string') throw 'label and value must be text';
  return { label, value };
}

/** @type {typeof import('quarterdeck:policy/plugin@0.1.0')} */
export const plugin = {
  describe: () => ({ version: '0.1.0', summary: 'Uses spot nodes last', reads: [] }),
  validateSettings() {
    readSettings();
  },
};

/** @type {typeof import('quarterdeck:policy/scheduling@0.1.0')} */
export const scheduling = {
  place() {
    const { label, value } = readSettings();
    const spot = labelId(label, value);
    return { rejections: [], scores: Uint16Array.from(labelColumn(label), (id) => (id === spot ? 0 : 10_000)) };
  },
};
