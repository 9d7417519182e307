// Expands the Grafana variables and macros in a dashboard query, so that the built-in viewer can run it.

import { toSqlTime } from '../../collector/store/reader';

/** The value that Grafana gives a multi-value variable when All is selected. */
export const ALL_VALUES = '$__all';

export interface MacroContext {
  /** The start of the time range, in epoch milliseconds. */
  from: number;
  /** The end of the time range, in epoch milliseconds. */
  to: number;
  /** The width of a time bucket. */
  intervalSeconds: number;
  /** The selected values by variable name. */
  variables: Record<string, string[]>;
}

/** Expands `sql` as Grafana and its ClickHouse plugin do. Only the macros that the dashboards use are supported. */
export function expandSql(sql: string, { from, to, intervalSeconds, variables }: MacroContext): string {
  return expandVariables(sql, variables)
    .replaceAll('$__fromTime_ms', toSqlTime(from))
    .replaceAll('$__toTime_ms', toSqlTime(to))
    .replaceAll('$__interval_s', String(intervalSeconds))
    .replace(/\$__timeInterval\(([\w.]+)\)/g, `toStartOfInterval(toDateTime($1), INTERVAL ${intervalSeconds} second)`);
}

/** Expands what Grafana's frontend expands (variables and `$__conditionalAll`), and leaves the time macros. */
export function expandVariables(sql: string, variables: MacroContext['variables']): string {
  const getValues = (name: string): string[] => variables[name] ?? [];
  const isUnfiltered = (name: string): boolean =>
    getValues(name).join('') === '' || getValues(name).includes(ALL_VALUES);
  return sql
    .replace(/\$__conditionalAll\((.*?), \$(\w+)\)/g, (_match, condition: string, name: string) =>
      isUnfiltered(name) ? '1=1' : condition,
    )
    .replace(/\$\{(\w+):queryparam\}/g, (_match, name: string) =>
      getValues(name)
        .map((value) => `var-${name}=${encodeVariableValue(value)}`)
        .join('&'),
    )
    .replace(/\$\{(\w+):percentencode\}/g, (_match, name: string) => encodeVariableValue(getValues(name)[0] ?? ''));
}

/** Percent-encodes every byte except ASCII letters and digits, so that `value` cannot inject SQL or a macro. */
function encodeVariableValue(value: string): string {
  let encoded = '';
  for (const byte of Buffer.from(value)) {
    const character = String.fromCharCode(byte);
    encoded += /[a-z\d]/i.test(character) ? character : `%${byte.toString(16).padStart(2, '0')}`;
  }
  return encoded;
}
