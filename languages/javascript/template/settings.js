import { settings } from 'quarterdeck:policy/host@0.1.0';

/**
 * The `settings` of the plugin's `.yaml`. A string that is thrown becomes the call's error.
 * @returns {{label: string}}
 */
export function readSettings() {
  const { label = 'team', ...unknown } = JSON.parse(settings());
  for (const key of Object.keys(unknown)) throw `unknown key ${key}`;
  if (typeof label !== 'string') throw 'label must be text';
  return { label };
}
