# Real frameworks for tests/frameworks. Sourced from the repository root. Needs micromamba, for Node.js.
export TAILFOLD_TEST_TOOLS=${TAILFOLD_TEST_TOOLS:-$HOME/.cache/tailfold-test-tools}

(
  set -euo pipefail
  home=$TAILFOLD_TEST_TOOLS/frameworks
  . .ci/installers.sh
  once "$home/python" from_pypi langgraph==1.3.6 langchain==1.7.1 langchain-core==1.9.8 langchain-openai==1.8.11 \
    "pydantic-ai-slim[openai]==2.85.0" smolagents==1.26.0 openai==3.77.0 anthropic==2.25.0
  once "$home/npm" from_npm ai@7.1.21 @ai-sdk/openai@4.0.145 zod@4.6.7
  ln -sf "$node/bin/node" "$home/node"
)

export TAILFOLD_TEST_FRAMEWORKS=$TAILFOLD_TEST_TOOLS/frameworks
