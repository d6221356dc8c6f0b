packages: [pandas>=2]
tags:
  topic: grouping
  difficulty: easy
