/** The user's adjustments to one panel. They are preserved when the panel is rendered again with new data. */
export interface ViewState {
  /** The sort order of a table. If unset, the rows are in the order of the query. */
  sort?: { columnName: string; isDescending: boolean };
  /** The names of the chart series that are switched off in the legend. */
  hiddenSeries: Set<string>;
}
