// Small DOM helpers. The viewer uses no UI framework.

/** `false` and `undefined` are skipped, so that a child can be written as `condition && element`. */
type Child = Node | string | false | undefined;

/** Creates an element. String children become text nodes, so data is never parsed as HTML. */
export function createElement<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  properties: Partial<Omit<HTMLElementTagNameMap[Tag], 'style'>> & { style?: Record<string, string> } = {},
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  const { style = {}, ...elementProperties } = properties;
  const element = Object.assign(document.createElement(tag), elementProperties);
  for (const [name, value] of Object.entries(style)) element.style.setProperty(name, value);
  element.append(...children.filter((child) => child !== false && child !== undefined));
  return element;
}

/** Returns an element that index.html is known to contain. */
export function getElementById(id: string): HTMLElement {
  return document.getElementById(id)!;
}

export function getCssVariable(name: string): string {
  return getComputedStyle(document.documentElement).getPropertyValue(name).trim();
}

export const toCssPercent = (fraction: number): string => `${fraction * 100}%`;

/** Creates the colored square that identifies a series in a legend or a tooltip. */
export function createSwatch(background: string): HTMLElement {
  return createElement('i', { className: 'swatch', style: { background } });
}

const FOCUS_OFFSET_BY_KEY: Record<string, number> = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 };

/** Makes the links and buttons in `group` a single tab stop, within which the arrow keys move the focus. */
export function enableRovingTabIndex<Group extends HTMLElement>(group: Group): Group {
  const getItems = (): HTMLElement[] => [...group.querySelectorAll<HTMLElement>('a, button')];
  const setTabStop = (activeItem: unknown): void => {
    for (const item of getItems()) item.tabIndex = item === activeItem ? 0 : -1;
  };
  setTabStop(group.querySelector('[aria-current]') ?? getItems()[0]);
  group.addEventListener('focusin', ({ target }) => setTabStop(target));
  group.onkeydown = (event) => {
    const offset = FOCUS_OFFSET_BY_KEY[event.key];
    if (!offset || event.altKey || event.metaKey) return;
    event.preventDefault();
    const items = getItems();
    items[items.indexOf(event.target as HTMLElement) + offset]?.focus();
  };
  return group;
}

/** Replaces the children of `container`, and restores the scroll offset and the index of the focused element. */
export function replaceContent(container: HTMLElement, content: HTMLElement): void {
  const getFocusableElements = (): HTMLElement[] => [
    ...container.querySelectorAll<HTMLElement>('a, button, summary, [tabindex]'),
  ];
  const focusedIndex = getFocusableElements().indexOf(document.activeElement as HTMLElement);
  const { scrollTop = 0, scrollLeft = 0 } = container.querySelector('.scroll') ?? {};
  container.replaceChildren(content);
  container.querySelector('.scroll')?.scrollTo(scrollLeft, scrollTop);
  getFocusableElements()[focusedIndex]?.focus({ preventScroll: true });
}
