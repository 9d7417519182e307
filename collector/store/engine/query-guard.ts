/*
 * Decides whether a user's SQL only reads the database, from the syntax tree that ClickHouse's own parser prints.
 * The `readonly` setting is not enough: the embedded engine still runs INTO OUTFILE, file(), DESCRIBE url() and some
 * SYSTEM statements with it, and a subquery's SETTINGS clause can turn it off.
 */
import { UserError } from '../../../common/errors';
import { toSqlString } from '../sql';

/** Runs `sql` in read-only mode, and returns the result in the ClickHouse output format `format`. */
export type TextQueryRunner = (sql: string, format: string) => Promise<string>;

/** A line of EXPLAIN AST, such as "  Function sum (children 1)". */
interface SyntaxNode {
  depth: number;
  type: string;
  name: string;
}

const QUERY_TYPES = ['SelectWithUnionQuery', 'DescribeQuery', 'Explain'];
const SHOW_TYPES = ['ShowTables', 'ShowColumns', 'ShowCreateTableQuery', 'ShowCreateViewQuery', 'ExistsTableQuery'];

/** Every other table function that the engine lists is refused. A parameterized view is not in that list. */
const ALLOWED_TABLE_FUNCTIONS = new Set(
  `format generaterandom generate_series generateseries merge null numbers numbers_mt primes sqlstandardvalues values
  view zeros zeros_mt`.split(/\s+/),
);
/** The ordinary functions that can read a file or connect to a host. */
const EXTERNAL_FUNCTIONS = ['file', 'catboostevaluate', 'hascolumnintable'];

/**
 * @returns The statement as the parser formats it, with no comment or final semicolon. Run this instead of `sql`.
 * @throws If `sql` is not exactly one statement that reads only the database.
 */
export async function validateUserQuery(sql: string, runQuery: TextQueryRunner): Promise<string> {
  // formatQuery fails on multiple statements, of which EXPLAIN would run all but the first.
  const resultRow = await runQuery(
    `SELECT formatQuerySingleLine(${toSqlString(sql)}), (SELECT groupArray(lower(name)) FROM system.table_functions)`,
    'JSONCompactEachRow',
  );
  const [statement, tableFunctions] = JSON.parse(resultRow) as [string, string[]];
  const nodes = parseSyntaxTree(await runQuery(`EXPLAIN AST ${statement}`, 'TSVRaw'));
  requireReadStatement(nodes, statement);
  requireNoSettingsOrOutputClause(nodes);

  const refusedNames = new Set([
    ...EXTERNAL_FUNCTIONS,
    ...tableFunctions.filter((name) => !ALLOWED_TABLE_FUNCTIONS.has(name)),
  ]);
  const functionNames = listFunctionNames(nodes);
  if (nodes.some(({ type }) => type === 'ColumnsApplyTransformer')) {
    // The syntax tree omits the function of `* APPLY`. Without passes, building a query tree evaluates nothing.
    const queryTree = await runQuery(`EXPLAIN QUERY TREE run_passes = 0 ${statement}`, 'TSVRaw');
    functionNames.push(...listQueryTreeNames(queryTree));
  }
  const refusedName = functionNames.find((name) => refusedNames.has(name.toLowerCase()));
  if (refusedName) throw createRefusal(`the function ${refusedName} can read from outside the store`);
  return statement;
}

/** An identifier that contains a newline can add false nodes, but cannot hide a node or change its depth. */
function parseSyntaxTree(tree: string): SyntaxNode[] {
  return tree.split('\n').map((line) => {
    const text = line.trimStart();
    const [type = '', name = ''] = text.split(' ');
    return { depth: line.length - text.length, type, name };
  });
}

function requireReadStatement(nodes: SyntaxNode[], statement: string): void {
  const { type } = nodes[0]!;
  if (!QUERY_TYPES.includes(type) && !SHOW_TYPES.includes(type)) {
    throw createRefusal(`expected SELECT, DESCRIBE, EXPLAIN or SHOW TABLES, found a statement of type ${type}`);
  }
  if (type === 'Explain' && nodes.some((node) => node.depth === 1 && !isExplainOperand(node))) {
    throw createRefusal('EXPLAIN takes only a SELECT, with no INTO OUTFILE or FORMAT clause');
  }
  // The syntax tree omits the WHERE and LIMIT clauses of SHOW. A function call or a subquery needs a parenthesis.
  if (SHOW_TYPES.includes(type) && statement.includes('(')) {
    throw createRefusal('SHOW takes no expression; select from system.tables or system.columns instead');
  }
}

/** The `Set` node holds options such as `indexes = 1`. */
function isExplainOperand({ type }: SyntaxNode): boolean {
  return type === 'SelectWithUnionQuery' || type === 'Set';
}

function requireNoSettingsOrOutputClause(nodes: SyntaxNode[]): void {
  const rootType = nodes[0]!.type;
  for (const { depth, type } of nodes) {
    if (type === 'Set' && !(rootType === 'Explain' && depth === 1)) throw createRefusal('it has a SETTINGS clause');
    if (depth !== 1) continue;
    if (type === 'Literal') throw createRefusal('it has an INTO OUTFILE clause; redirect the output instead');
    if (type === 'Identifier' && QUERY_TYPES.includes(rootType)) {
      throw createRefusal('it has a FORMAT clause; choose the format with --format');
    }
  }
}

/** Includes a function that is passed by name, which looks like a column: `arrayMap(file, paths)`. */
function listFunctionNames(nodes: SyntaxNode[]): string[] {
  const isPassedFunction = ({ type, name }: SyntaxNode, index: number): boolean =>
    type === 'Identifier' && nodes[index - 2]?.type === 'Function' && EXTERNAL_FUNCTIONS.includes(name.toLowerCase());
  return nodes
    .filter((node, index) => node.type === 'Function' || isPassedFunction(node, index))
    .map(({ name }) => name);
}

/** Lists the functions and identifiers, from lines such as "FUNCTION id: 5, function_name: sum, function_type: …". */
function listQueryTreeNames(queryTree: string): string[] {
  return [...queryTree.matchAll(/(?:function_name|identifier): (\w+)/g)].map((match) => match[1]!);
}

function createRefusal(reason: string): UserError {
  return new UserError(`The query was refused: ${reason}.`);
}
