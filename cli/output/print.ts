import { sanitizeTerminalText } from '../../common/format';
import { renderJson } from './text';

/**
 * Prints a query result on stdout, as JSON with --json and otherwise through `renderText`. The result's `behind` field,
 * a warning that the rollups are stale, is printed on stderr.
 */
export function printResult<Result extends { behind?: string }>(
  result: Result,
  flags: { json?: boolean },
  renderText: (result: Result) => string,
): void {
  console.log(flags.json ? renderJson(result) : renderText(result));
  if (result.behind) console.error(sanitizeTerminalText(result.behind));
}
