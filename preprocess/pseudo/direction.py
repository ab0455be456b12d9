"""The teacher's task, and the task and languages of the resulting corpus."""

from dataclasses import dataclass
from typing import Self

from trunsum.data.manifest import RawCorpus
from trunsum.errors import ParameterError, UserError

from .settings import Settings


@dataclass(frozen=True)
class TeacherJob:
    """The task, languages and optional prompt for which a teacher is loaded."""

    task: str  # "summarize" or "translate"
    source_lang: str
    target_lang: str
    prompt: str | None = None


@dataclass(frozen=True)
class PseudoDirection:
    """How a teacher turns an input corpus into a pseudo corpus.

    Attributes:
        job: What the teacher does.
        input_field: The field of an input pair that the teacher reads.
        output_field: The field of a pseudo pair that receives the teacher's output.
        task: The pseudo corpus's task.
        source_lang: The pseudo corpus's source language.
        target_lang: The pseudo corpus's target language.
    """

    job: TeacherJob
    input_field: str
    output_field: str
    task: str
    source_lang: str
    target_lang: str

    @classmethod
    def from_corpus(cls, corpus: RawCorpus, settings: Settings) -> Self:
        """Derive the direction from the corpus's task, `settings.to` and `settings.drafts`.

        Raises:
            UserError: The three do not form a supported combination.
        """
        name, source, target = corpus.name, corpus.source_lang, corpus.target_lang
        to, prompt = settings.to, settings.prompt
        if corpus.task not in ("translate", "summarize"):
            raise UserError(f"{name} has the task {corpus.task}; expected translate or summarize")
        if settings.drafts:
            if corpus.task != "summarize":
                message = f"`drafts` needs summary pairs, and {name} has translations"
                raise ParameterError(message, "drafts")
            if to not in (None, target):
                raise ParameterError(f"drafts of {name} are in {target}; omit `to`", "to")
            job = TeacherJob("summarize", source, target, prompt)
            return cls(job, "source", "draft", "refine", source, target)
        if corpus.task == "translate":
            job = TeacherJob("summarize", target, to or target, prompt)
            return cls(job, "target", "target", "summarize", source, job.target_lang)
        if to is None:
            message = f"{name} has summaries: translate its articles with `to` LANG, or `drafts`"
            raise ParameterError(message, "to", "drafts")
        if to == source:
            message = f"the articles of {name} are in {to} already; choose another `to`"
            raise ParameterError(message, "to")
        job = TeacherJob("translate", source, to, prompt)
        return cls(job, "source", "source", "summarize", to, target)

    def build_round_trip_job(self, corpus: RawCorpus, prompt: str | None) -> TeacherJob:
        """Return the job that translates outputs back to the source language of `corpus`."""
        if self.output_field == "draft":
            raise ParameterError(
                "`round_trip` cannot be combined with `drafts`: a refiner must see bad drafts too",
                "round_trip",
                "drafts",
            )
        if self.job.target_lang == corpus.source_lang:
            message = f"`round_trip` needs summaries in a language other than {self.target_lang}"
            raise ParameterError(message, "round_trip")
        return TeacherJob("translate", self.job.target_lang, corpus.source_lang, prompt)
