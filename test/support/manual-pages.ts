/** Reads the Markdown pages of the manual and their fenced code blocks, for the documentation tests. */
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { ROOT } from './paths';
import { buildRelease } from './release';

/** In the order that a new user reads them, because later commands depend on what earlier commands installed. */
const LEADING_PAGE_PATHS = ['README.md', 'docs/instrumenting.md', 'CONTRIBUTING.md', 'CHANGELOG.md'];
const pagePaths = new Set([...LEADING_PAGE_PATHS, ...readdirSync(join(ROOT, 'docs')).map((name) => `docs/${name}`)]);

/** The text of each page, by its path from the repository root. */
export const MANUAL_PAGES = Object.fromEntries(
  [...pagePaths].filter((path) => path.endsWith('.md')).map((path) => [path, readFileSync(join(ROOT, path), 'utf8')]),
);

/** The fenced code blocks of `PAGES`. */
export const MANUAL_CODE_BLOCKS = extractCodeBlocks(MANUAL_PAGES);

function extractCodeBlocks(pages: Record<string, string>) {
  return Object.entries(pages).flatMap(([page, text]) =>
    [...text.matchAll(/^```(\w*)\n([^]*?)^```/gm)].map(([, language, code]) => ({ page, language, code })),
  );
}

function readReleasedPages() {
  const releaseDirectory = buildRelease(1);
  const pages: Record<string, string> = {};
  for (const path of Object.keys(MANUAL_PAGES)) {
    const releasedPath = join(releaseDirectory, path);
    if (existsSync(releasedPath)) pages[`released ${path}`] = readFileSync(releasedPath, 'utf8');
  }
  return pages;
}

/**
 * Lists the code blocks in `language`: first those of the current manual, then those that only the manual of the first
 * release has. Examples that were once released must keep working.
 */
export function listCodeBlocks(language: string) {
  const removedBlocks = extractCodeBlocks(readReleasedPages()).filter(
    ({ code }) => !MANUAL_CODE_BLOCKS.some((block) => block.code === code),
  );
  return [...MANUAL_CODE_BLOCKS, ...removedBlocks].filter((block) => block.language === language);
}
