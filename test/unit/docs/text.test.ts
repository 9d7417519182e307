/** Checks the manual's text against the code. test/e2e/docs/examples.test.ts runs the manual's code blocks. */
import { existsSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { DEFAULT_THRESHOLDS } from '../../../analysis/alerts/thresholds';
import { getEnvironmentVariableName } from '../../../cli/options';
import { buildProgram } from '../../../cli/program';
import { VIEWS } from '../../../collector/store/views/views';
import { ATTR, RESOURCE_ATTR } from '../../../instrumentation/attributes';
import { MANUAL_CODE_BLOCKS, MANUAL_PAGES } from '../../support/manual-pages';
import { ROOT } from '../../support/paths';

/** Captures the path and the anchor of a relative Markdown link. */
const RELATIVE_LINK_PATTERN = /\]\((?!https?:)([^)#]*)#?([^)]*)\)/g;
/** Captures the name and the default value in a row of the threshold table. */
const THRESHOLD_ROW_PATTERN = /^\| `(\w+)` +\| ([\d.]+) /gm;

/** Lists the anchors that GitHub generates for the headings in `markdown`. */
function listHeadingAnchors(markdown: string) {
  return [...markdown.matchAll(/^#+ (.*)/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );
}

test.each(Object.keys(MANUAL_PAGES))('every relative link in %s points to an existing file and anchor', (pagePath) => {
  for (const [link, relativePath, anchor] of MANUAL_PAGES[pagePath].matchAll(RELATIVE_LINK_PATTERN)) {
    const targetPath = relativePath ? join(dirname(pagePath), relativePath) : pagePath;
    expect(existsSync(join(ROOT, targetPath)), link).toBe(true);
    if (anchor) expect(listHeadingAnchors(MANUAL_PAGES[targetPath])).toContain(anchor);
  }
});

test('every code block is plain text or is in a language that the examples test runs', () => {
  expect(new Set(MANUAL_CODE_BLOCKS.map(({ language }) => language))).toEqual(
    new Set(['sh', 'js', 'yaml', 'sql', 'text']),
  );
});

test('every flag and environment variable that the manual mentions exists', async () => {
  const options = (await buildProgram()).commands.flatMap((command) => command.options);
  const manualText = Object.values(MANUAL_PAGES).join('\n');

  const supportedFlags = [...options.map(({ long }) => long), '--help', '--scale'];
  expect(supportedFlags).toEqual(expect.arrayContaining(manualText.match(/(?<=`)--[a-z-]+/g)!));

  const supportedVariables = [
    ...options.map(getEnvironmentVariableName),
    'ADVISORSCOPE_ENDPOINT',
    'ADVISORSCOPE_DEBUG',
    'ADVISORSCOPE_TAGS',
    'ADVISORSCOPE_STATE',
  ];
  expect(supportedVariables).toEqual(expect.arrayContaining(manualText.match(/ADVISORSCOPE_[A-Z_]+/g)!));
});

test('docs/reference.md lists every attribute and view', () => {
  for (const name of [...Object.values({ ...ATTR, ...RESOURCE_ATTR }), ...Object.keys(VIEWS)]) {
    expect(MANUAL_PAGES['docs/reference.md']).toContain(`\`${name}\``);
  }
});

test('the thresholds in docs/alerts.md equal DEFAULT_THRESHOLDS', () => {
  const rows = [...MANUAL_PAGES['docs/alerts.md'].matchAll(THRESHOLD_ROW_PATTERN)];
  const documentedThresholds = Object.fromEntries(rows.map(([, name, value]) => [name, Number(value)]));
  expect(documentedThresholds).toEqual(DEFAULT_THRESHOLDS);
});
