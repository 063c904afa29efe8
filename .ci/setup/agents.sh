# Real agents for tests/agents: puts node, pi, codex, claude, opencode, aider and mini on PATH.
# Sourced from the repository root. Needs micromamba, for Node.js.
export TAILFOLD_TEST_TOOLS=${TAILFOLD_TEST_TOOLS:-$HOME/.cache/tailfold-test-tools}

(
  set -euo pipefail
  home=$TAILFOLD_TEST_TOOLS/agents
  . .ci/installers.sh
  once "$home/npm" from_npm @earendil-works/pi-coding-agent@1.11.0 @openai/codex@0.177.4 \
    @anthropic-ai/claude-code@2.1.358 opencode-ai@1.19.5
  once "$home/openai-agents" from_pypi openai-agents==0.30.0
  once "$home/aider" from_pypi aider-chat==0.86.2
  once "$home/mini" from_pypi mini-swe-agent==2.4.6

  # With install scripts off, the native programs stay in their platform packages.
  mkdir -p "$home/bin"
  modules=$home/npm/node_modules
  platform=linux-$("$node/bin/node" -p process.arch)
  ln -sf "$node/bin/node" "$modules/.bin/pi" "$modules/.bin/codex" "$home/aider/bin/aider" "$home/mini/bin/mini" \
    "$modules/@anthropic-ai/claude-code-$platform/claude" "$modules/opencode-$platform/bin/opencode" "$home/bin/"
)

export PATH=$TAILFOLD_TEST_TOOLS/agents/bin:$PATH
export TAILFOLD_TEST_AGENTS_PYTHON=$TAILFOLD_TEST_TOOLS/agents/openai-agents/bin/python
