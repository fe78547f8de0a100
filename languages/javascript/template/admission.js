// Pods must carry a label.

/** @import * as Admission from 'quarterdeck:policy/admission@0.1.0' */
import { readSettings } from './settings.js';

/** @type {typeof Admission.subscribe} */
export function subscribe() {
  return {
    phase: 'validate',
    rules: [{ operations: ['create'], apiGroups: [''], apiVersions: ['v1'], resources: ['pods'] }],
  };
}

/** @type {typeof Admission.review} */
export function review(request) {
  const { label } = readSettings();
  const pod = JSON.parse(request.object ?? '{}');
  if (Object.hasOwn(pod.metadata?.labels ?? {}, label)) {
    return { verdict: { tag: 'allow' }, warnings: [] };
  }
  return { verdict: { tag: 'deny', val: `pods need the label ${label}` }, warnings: [] };
}
