---
argument_specs:
  main:
    short_description: Merge reports, then print, write and publish the result
    version_added: 1.0.0
    description:
      - It runs once, on the controller, and connects to no host. It writes in check mode too, and reports no change.
      - It publishes C(lifeboat_report_summary), and the report as C(lifeboat_report_run_ID), as C(set_stats) does.
    options:
      lifeboat_reports:
        description:
          - A list of reports, files, directories that hold C(report.json), or globs. One may stand alone.
          - If there is nothing to merge, the report in O(lifeboat_report_dir) is shown again.
        type: raw
      lifeboat_report_dir:
        description: The directory on the controller for C(report.json) and C(report.html). Empty for no files.
        type: str
        default: ~/.local/state/lifeboat/reports
      lifeboat_report_cumulative:
        description: Whether to merge into the files that are there, so that they keep the hosts that a run left out.
        type: bool
        default: false
      lifeboat_report_published:
        description: Whether to merge the variables C(lifeboat_report_run_ID), which earlier jobs of a workflow published.
        type: bool
        default: true
