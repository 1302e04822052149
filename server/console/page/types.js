// What the server sends, and what a view is. This file holds no code and is never loaded.

/**
 * @typedef {object} View
 * @property {HTMLElement} node
 * @property {(pulse: Pulse) => void | Promise<void>} update Called at each pulse, one call at a time.
 */

/**
 * @typedef {object} Pulse
 * @property {{records: number, loaded: boolean, error?: string}} log
 * @property {string[]} pending
 * @property {Sandbox[]} sandboxes
 * @property {string[]} suspended
 * @property {Verification} verification
 */

/**
 * @typedef {{count: number, first?: string[]}} Findings
 * @typedef {{running: boolean, checked?: string, error?: string, chains: number, records: number,
 *   pruned: number, problems: Findings, warnings: Findings}} Verification
 * @typedef {{id: string, name: string, subject: string, backend: string, labels: string[] | null, started: string,
 *   last_used: string, calls: number, cpu_millis: number, memory_bytes: number, stop: boolean}} Sandbox
 * @typedef {{id: string, subject: string, tool: string, rule: string, summary: string, detail: string,
 *   operator: boolean, expires: string}} Approval
 * @typedef {{id: string, time: string, subject: string, tool: string, summary: string, status: string,
 *   reason?: string, duration_ms?: number}} Row
 * @typedef {{rows: Row[], matching: number, older?: string, subjects?: string[], tools?: string[]}} Timeline
 * @typedef {{start: string, allowed: number, failed: number, refused: number, p50: number, p95: number}} Bucket
 * @typedef {{total: Bucket, buckets: Bucket[]}} Charts
 * @typedef {{status: string, decision: Entry, outcome?: Entry, events?: Entry[], events_cut: boolean,
 *   policy?: Entry, output?: string}} Call
 * @typedef {{created?: string[], changed?: string[], deleted?: string[], opened?: string[], programs?: string[],
 *   hosts?: string[], refused?: string[], incomplete?: string}} Effects
 */

/**
 * @typedef {object} Entry A record of the audit log.
 * @property {string} type
 * @property {string} time
 * @property {string} chain
 * @property {number} seq
 * @property {string} [transport]
 * @property {{issuer?: string, subject?: string, holders?: string[], links?: string[], grant?: unknown}} [caller]
 * @property {string} [tool]
 * @property {unknown} [args]
 * @property {boolean} [args_masked]
 * @property {string} [effect]
 * @property {string} [status]
 * @property {string} [rule]
 * @property {string} [reason]
 * @property {{id?: string, by?: string}[]} [approvals]
 * @property {{name?: string, backend?: string, image?: string, labels?: string[], mounts?: Record<string, string>}} [sandbox]
 * @property {number} [duration_ms]
 * @property {{exit_code?: number, limit?: string, effects?: Effects, resources?: {cpu_ms?: number, memory_bytes?: number}}} [reported]
 * @property {string[]} [hosts]
 * @property {string[]} [refused]
 * @property {string[]} [flags]
 * @property {{host?: string, port?: number, method?: string, path?: string, sent?: number, received?: number, secrets?: string[]}} [egress]
 * @property {{path?: string, kind?: string, size?: number, destination?: string, protected?: boolean}[]} [files]
 * @property {string} [job]
 * @property {string} [name]
 * @property {string} [text]
 */

export {};
