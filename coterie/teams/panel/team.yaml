name: panel
description: Talks a question through from different sides, and sums up agreement and dissent.
agents:
  enthusiast:
    description: Argues from experience and from what people value.
    instructions:
      en: {file: prompts/enthusiast.en.md}
      zh: {file: prompts/enthusiast.zh.md}
    model: {temperature: 0.9}
    tools: [web_search]
  skeptic:
    description: Argues from evidence, and tests the others' claims.
    instructions:
      en: {file: prompts/skeptic.en.md}
      zh: {file: prompts/skeptic.zh.md}
    model: {temperature: 0.5}
    tools: [web_search]
  host:
    instructions:
      en: {file: prompts/host.en.md}
      zh: {file: prompts/host.zh.md}
    model: {temperature: 0.2}
pattern:
  kind: discussion
  host: host
  participants: [enthusiast, skeptic]
  rounds: 2
