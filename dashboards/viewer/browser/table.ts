import type { Panel } from '@grafana/grafana-foundation-sdk/dashboard';
import type { PanelData } from '../protocol';
import { createElement, enableRovingTabIndex } from './dom';
import { getFieldStyle, getSignClass, getVisibleColumns, type FieldStyle, type VisibleColumn } from './fields';
import { createDynamicLink, resolveDataLink } from './links';
import { formatTime } from './time-format';
import type { ViewState } from './view-state';

/** The height of a panel that specifies none, in Grafana grid rows. */
const DEFAULT_GRID_HEIGHT = 8;

interface TableColumn extends VisibleColumn {
  style: FieldStyle;
}

/** Renders a table that is sorted by clicking on a header. The sort order is saved in `state`. */
export function renderTable(panel: Panel, data: PanelData, state: ViewState): HTMLElement {
  const columns = getTableColumns(panel, data);
  const headerCells = columns.map((column) =>
    renderHeaderCell(column, () => {
      state.sort = getNextSort(state.sort, column);
      updateBody();
    }),
  );
  const head = createElement('thead', {}, createElement('tr', {}, ...headerCells));
  const table = createElement('table', {}, enableRovingTabIndex(head));

  function updateBody(): void {
    const sortColumn = columns.find(({ name }) => name === state.sort?.columnName);
    const isDescending = state.sort?.isDescending ?? false;
    const sortDirection = isDescending ? 'descending' : 'ascending';
    for (const [index, column] of columns.entries()) {
      headerCells[index]!.ariaSort = column === sortColumn ? sortDirection : null;
    }
    const rows = sortColumn
      ? data.rows.toSorted((a, b) => compareValues(a[sortColumn.index], b[sortColumn.index], isDescending))
      : data.rows;
    const body = createElement('tbody', {}, ...rows.map((row) => renderRow(row, columns)));
    table.tBodies[0]?.remove();
    table.append(enableRovingTabIndex(body));
  }

  updateBody();
  const style = { '--rows': String(panel.gridPos?.h ?? DEFAULT_GRID_HEIGHT) };
  return createElement('div', { className: 'scroll', style }, table);
}

function getTableColumns(panel: Panel, data: PanelData): TableColumn[] {
  return getVisibleColumns(data).map((column) => {
    const values = column.type === 'number' ? data.rows.map((row) => row[column.index] as number | null) : undefined;
    return { ...column, style: getFieldStyle(panel, column.name, 0, values) };
  });
}

/** Reverses the order if `column` is the sort column. Otherwise sorts numbers descending and the rest ascending. */
function getNextSort(currentSort: ViewState['sort'], column: TableColumn): ViewState['sort'] {
  const isDescending = currentSort?.columnName === column.name ? !currentSort.isDescending : column.type === 'number';
  return { columnName: column.name, isDescending };
}

/** Null values come last in both directions. */
function compareValues(a: unknown, b: unknown, isDescending: boolean): number {
  if (a === null || b === null) return Number(a === null) - Number(b === null);
  const ascendingOrder = typeof a === 'number' ? a - (b as number) : String(a).localeCompare(String(b));
  return isDescending ? -ascendingOrder : ascendingOrder;
}

function renderHeaderCell({ name, type }: TableColumn, onClick: () => void): HTMLElement {
  return createElement(
    'th',
    { scope: 'col', className: type === 'number' ? 'number' : '' },
    createElement('button', { type: 'button', onclick: onClick }, name),
  );
}

function renderRow(row: unknown[], columns: TableColumn[]): HTMLElement {
  return createElement('tr', {}, ...columns.map((column) => renderCell(row, column)));
}

function renderCell(row: unknown[], column: TableColumn): HTMLElement {
  const text = formatCell(row, column);
  const className = getCellClass(row, column);
  const { link } = column.style;
  const content = link && text ? createDynamicLink(() => resolveDataLink(link, text), text) : text;
  const cell = createElement('td', { className }, content);
  if (className === 'truncated') cell.title = text;
  // On a narrow screen, tables.css lays out each row as a card and shows this label above the value.
  cell.dataset.label = column.name;
  return cell;
}

function formatCell(row: unknown[], column: TableColumn): string {
  const value = row[column.index];
  if (column.type === 'number')
    return column.getLowerBoundPrefix(row) + column.style.formatValue(value as number | null);
  if (column.type === 'time') return formatTime(value as number | null, { includeSeconds: true });
  return String(value);
}

function getCellClass(row: unknown[], { type, index, style }: TableColumn): string {
  if (type === 'number') return `number ${getSignClass(style, row[index])}`;
  if (style.isWrapped) return 'wrapped';
  return type === 'string' ? 'truncated' : '';
}
