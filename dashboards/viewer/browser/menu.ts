// The dropdown menu that the variable pickers and the time range picker are built from.

import { autoUpdate, computePosition, offset, shift, size } from '@floating-ui/dom';
import { createElement } from './dom';

/** The minimum distance between a menu and the edge of the viewport. */
const VIEWPORT_MARGIN_PX = 8;
const BUTTON_GAP_PX = 4;

/** An input in the filter bar. It is updated in place when the URL changes, so that it keeps the keyboard focus. */
export interface Control {
  element: HTMLElement;
  /** Displays the value that the current URL specifies. */
  syncWithUrl(): void | Promise<void>;
}

/**
 * Creates a button that opens a popover menu.
 *
 * @param formatSelection Returns the text that the button shows after `label`.
 * @param fillMenu Called each time that the menu opens.
 */
export function createDropdown(
  label: string,
  formatSelection: () => string,
  fillMenu: (menu: HTMLElement) => unknown,
): Control {
  const selection = createElement('b');
  const menu = createElement('div', { className: 'menu', popover: 'auto', role: 'group', ariaLabel: label });
  const button = createElement('button', { type: 'button', popoverTargetElement: menu }, label, ' ', selection);
  const element = createElement('div', { className: 'picker' }, button, menu);

  let stopPositioning: (() => void) | undefined;
  menu.addEventListener('toggle', () => {
    stopPositioning?.();
    if (!menu.matches(':popover-open')) return;
    fillMenu(menu);
    stopPositioning = autoUpdate(button, menu, () => void updateMenuPosition(button, menu));
  });
  element.addEventListener('focusout', ({ relatedTarget }) => {
    if (relatedTarget && !element.contains(relatedTarget as Node)) menu.hidePopover();
  });

  return {
    element,
    syncWithUrl() {
      const text = formatSelection();
      button.title = text;
      selection.textContent = text;
    },
  };
}

/** Positions `menu` below `button`, and keeps it within the viewport. */
async function updateMenuPosition(button: HTMLElement, menu: HTMLElement): Promise<void> {
  const limitHeight = size({
    padding: VIEWPORT_MARGIN_PX,
    apply({ availableHeight }) {
      menu.style.maxHeight = `${availableHeight}px`;
    },
  });
  const middleware = [offset(BUTTON_GAP_PX), shift({ padding: VIEWPORT_MARGIN_PX }), limitHeight];
  const { x, y } = await computePosition(button, menu, { strategy: 'fixed', placement: 'bottom-start', middleware });
  menu.style.left = `${x}px`;
  menu.style.top = `${y}px`;
}

interface MenuOption {
  type: 'checkbox' | 'radio';
  /** The `name` attribute, which the inputs of one menu share. */
  groupName: string;
  label: string;
  isChecked: boolean;
  onChange: () => void;
}

export function createMenuOption({ type, groupName, label, isChecked, onChange }: MenuOption): HTMLElement {
  return createElement(
    'label',
    { title: label },
    createElement('input', { type, name: groupName, checked: isChecked, onchange: onChange }),
    createElement('span', {}, label),
  );
}
