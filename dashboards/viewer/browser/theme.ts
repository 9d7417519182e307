// The light and dark themes. The user's choice is saved in localStorage, and the default is the system's preference.

/** Dispatched on `window` so that canvas charts, which CSS cannot restyle, are drawn again. */
export const THEME_CHANGE_EVENT = 'themechange';

const STORAGE_KEY = 'theme';

export function applyTheme(): void {
  const systemTheme = matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light';
  document.documentElement.dataset.theme = localStorage.getItem(STORAGE_KEY) ?? systemTheme;
  dispatchEvent(new Event(THEME_CHANGE_EVENT));
}

export function toggleTheme(): void {
  localStorage.setItem(STORAGE_KEY, document.documentElement.dataset.theme === 'dark' ? 'light' : 'dark');
  applyTheme();
}
