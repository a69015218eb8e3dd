"""Language models on either side of a conversation, through any OpenAI-compatible endpoint."""

from mtamcr_env.extras import report_missing_extra

with report_missing_extra():
    from mtamcr_bench.llm.agent import LanguageModelAgent, LanguageModelSettings
    from mtamcr_bench.llm.client import ChatClient, Usage
    from mtamcr_bench.llm.user import LanguageModelUser

__all__ = ["ChatClient", "LanguageModelAgent", "LanguageModelSettings", "LanguageModelUser", "Usage"]
