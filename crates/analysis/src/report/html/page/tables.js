// The report's tables, which sort by any column and expand.
import { button, byId, element, fill } from './common.js';

/** @type {Record<string, number>} */
const UNITS = { µs: 1e3, ms: 1e6, s: 1e9, KiB: 2 ** 10, MiB: 2 ** 20, GiB: 2 ** 30, TiB: 2 ** 40 };

/** By the table's name. @type {Map<string, {column?: number, isReversed?: boolean, isExpanded?: boolean}>} */
const arrangements = new Map();

/**
 * The amount in a cell such as "≥ 1.20 ms". One that is unknown is less than any.
 * @param {string} cell
 */
function amountOf(cell) {
  const [, number, unit] = /(-?[\d.]+) ?(\S*)/.exec(cell) ?? [];
  return number ? Number(number) * (UNITS[unit] ?? 1) : -Number.MAX_VALUE;
}

/**
 * Leaves out the columns in which nothing is known.
 * @param {Table} table
 * @param {(heading: string, column: number) => HTMLElement} [header]
 */
export function tableOf({ is_number, rows: [headings, ...rows] }, header = (heading) => element('th', '', heading)) {
  const known = [...headings.keys()].filter((column) => rows.some((row) => !['', '-'].includes(row[column])));
  const line = (/** @type {(column: number) => HTMLElement} */ cell) =>
    element('tr', '', ...known.map((column) => Object.assign(cell(column), { className: is_number[column] ? 'number' : '' })));
  const body = rows.map((row) => line((column) => element('td', '', row[column])));
  return element('table', '', element('thead', '', line((column) => header(headings[column], column))), element('tbody', '', ...body));
}

/**
 * @param {Table} table
 * @param {number} shown How many rows it has unless it is expanded.
 * @param {() => void} redraw
 */
function sectionOf(table, shown, redraw) {
  const { title, is_number, rows: [headings, ...rows], left_out } = table;
  // A title's figures change from one live view to the next.
  const name = title.replace(/, busy .*| \(of .*/, '');
  const arrangement = arrangements.get(name) ?? {};
  const { column, isReversed, isExpanded } = arrangement;
  const change = (/** @type {typeof arrangement} */ changes) => () => {
    arrangements.set(name, { ...arrangement, ...changes });
    redraw();
  };
  if (column !== undefined) {
    rows.sort((a, b) => (is_number[column] ? amountOf(b[column]) - amountOf(a[column]) : a[column].localeCompare(b[column])));
    if (isReversed) rows.reverse();
  }
  const drawn = tableOf({ ...table, rows: [headings, ...(isExpanded ? rows : rows.slice(0, shown))] }, (heading, own) => {
    const header = element('th', '', button(`${name} ${own}`, [heading], change({ column: own, isReversed: own === column && !isReversed })));
    if (own === column) header.ariaSort = is_number[own] === Boolean(isReversed) ? 'ascending' : 'descending';
    return header;
  });
  const label = isExpanded ? 'Show fewer' : `Show all ${rows.length}`;
  const more = rows.length > shown ? [button(name, [label], change({ isExpanded: !isExpanded }))] : [];
  const rest = element('span', 'hint', left_out > 0 ? `${left_out} more are not in this page.` : '');
  return element('section', '', element('h2', '', title), element('div', 'scroll', drawn), element('div', 'bar', ...more, rest));
}

/** @param {Model} model */
export function drawTables(model) {
  const tables = model.tables.filter(({ rows }) => rows.length > 1);
  fill(byId('tables'), ...tables.map((table) => sectionOf(table, model.rows, () => drawTables(model))));
}
