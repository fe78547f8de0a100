// A Quarterdeck plugin. `quarterdeck build` writes its TypeScript types, which `npm run check` uses.

import { readSettings } from './settings.js';

export * as admission from './admission.js';
export * as scheduling from './scheduling.js';

/** @type {typeof import('quarterdeck:policy/plugin@0.1.0')} */
export const plugin = {
  describe: () => ({ version: '0.1.0', summary: 'A sample policy', reads: [] }),
  validateSettings() {
    readSettings();
  },
};
