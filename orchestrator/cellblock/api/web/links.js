// The addresses of the pages. A session's id starts with its job's.

export const jobLink = (job) => `#/jobs/${job}`;
export const reportLink = (job) => `#/jobs/${job}/report`;
export const sessionLink = (session) => `#/jobs/${session.replace("-", "/")}`;
export const olderLink = (before) => `#/before/${before}`;

/** `{job, part}` or `{before}`. Ids go into paths of the API, so nothing else passes. */
export function route() {
  const [, job, part] =
    location.hash.match(/^#\/jobs\/([0-9a-f]{18})(?:\/(report|[0-9a-f]{8}))?$/) ?? [];
  const [, before] = location.hash.match(/^#\/before\/([0-9a-f]{18})$/) ?? [];
  return { job, part, before };
}
