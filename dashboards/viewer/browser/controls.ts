// The filter bar: one control for each variable of the dashboard, and the time range picker.

import type { Dashboard, VariableModel } from '@grafana/grafana-foundation-sdk/dashboard';
import type { PanelData } from '../protocol';
import { fetchViewerApi } from './api';
import { createElement } from './dom';
import { getVariableValues, setUrlParameters } from './location';
import { createDropdown, createMenuOption, type Control } from './menu';
import { buildRequestParameters, createRangePicker } from './range';

/** The first option of each dropdown without a configured default, by variable name. As in Grafana, it is selected. */
const firstOptions = new Map<string, string>();

export function createControls(dashboard: Dashboard): Control[] {
  firstOptions.clear();
  const variables = (dashboard.templating.list ?? []).filter((variable) => variable.type !== 'datasource');
  const controls = variables.map((variable) =>
    variable.type === 'textbox' ? createTextBox(variable) : createVariablePicker(dashboard.uid!, variable),
  );
  return [...controls, createRangePicker()];
}

/** Builds the query string of a panel request: the time range and the variables, with `firstOptions` as defaults. */
export function buildPanelQueryString(): string {
  const parameters = buildRequestParameters();
  for (const [name, option] of firstOptions) {
    if (getVariableValues(name).length === 0) parameters.set(`var-${name}`, option);
  }
  return parameters.toString();
}

function createVariablePicker(dashboardUid: string, variable: VariableModel): Control {
  const { name, label, description, multi: isMultiValue } = variable;
  const fillMenu = async (menu: HTMLElement): Promise<void> => {
    const options = await fetchOptions(dashboardUid, name);
    const selectedValues = getSelectedValues(variable);
    // A selected value is listed even if it does not occur in the time range, so that it can be deselected.
    const menuOptions = [...new Set([...(options ?? []), ...selectedValues])].map((option) =>
      createMenuOption({
        type: isMultiValue ? 'checkbox' : 'radio',
        groupName: name,
        label: option,
        isChecked: selectedValues.includes(option),
        onChange: () => selectOption(variable, option),
      }),
    );
    const hint = options ? (description ?? 'With no selection, all values are included') : 'Could not load the options';
    menu.replaceChildren(...menuOptions, createElement('p', { className: 'muted' }, hint));
  };
  const dropdown = createDropdown(label!, () => formatSelection(variable), fillMenu);
  return {
    element: dropdown.element,
    async syncWithUrl() {
      if (!isMultiValue && getSelectedValues(variable).length === 0) {
        const options = await fetchOptions(dashboardUid, name);
        firstOptions.set(name, options?.[0] ?? '');
      }
      dropdown.syncWithUrl();
    },
  };
}

/** Returns undefined if the request fails. */
async function fetchOptions(dashboardUid: string, variableName: string): Promise<string[] | undefined> {
  const path = `${dashboardUid}/variables/${variableName}?${buildRequestParameters()}`;
  const data = await fetchViewerApi<PanelData>(path).catch(() => undefined);
  return data?.rows.map((row) => String(row[0]));
}

/** Returns the values in the URL, or else the default. For a multi-value variable, an empty list means All. */
function getSelectedValues({ name, multi: isMultiValue, current }: VariableModel): string[] {
  const urlValues = getVariableValues(name);
  if (urlValues.length > 0 || isMultiValue) return urlValues;
  const defaultValue = String(current?.value ?? firstOptions.get(name) ?? '');
  return defaultValue ? [defaultValue] : [];
}

function formatSelection(variable: VariableModel): string {
  const selectedValues = getSelectedValues(variable);
  if (selectedValues.length > 1) return `${selectedValues.length} selected`;
  return selectedValues[0] ?? (variable.multi ? 'All' : 'none');
}

/** Sets a single-value variable to `option`, or toggles `option` in a multi-value variable. */
function selectOption(variable: VariableModel, option: string): void {
  const values = variable.multi ? toggleValue(getSelectedValues(variable), option) : [option];
  setUrlParameters({ [`var-${variable.name}`]: values });
}

function toggleValue(values: string[], value: string): string[] {
  return values.includes(value) ? values.filter((candidate) => candidate !== value) : [...values, value];
}

function createTextBox({ name, label, description }: VariableModel): Control {
  const input = createElement('input', { type: 'search', placeholder: description });
  input.onchange = () => setUrlParameters({ [`var-${name}`]: [input.value.trim()] });
  let lastUrlValue: string | undefined;
  return {
    element: createElement('label', { className: 'textbox' }, label, input),
    syncWithUrl() {
      // The input is overwritten only if the URL has changed, so that a periodic refresh keeps what the user is typing.
      const urlValue = getVariableValues(name)[0] ?? '';
      if (urlValue === lastUrlValue) return;
      lastUrlValue = urlValue;
      input.value = urlValue;
    },
  };
}
