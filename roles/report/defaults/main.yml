---
lifeboat_reports: []
lifeboat_report_dir: ~/.local/state/lifeboat/reports
lifeboat_report_cumulative: false
lifeboat_report_published: true
