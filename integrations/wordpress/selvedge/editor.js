// The block editor saves without loading a page, so it shows no admin notice. This asks after each save.
(({ apiFetch, data }) => {
  const id = "selvedge-purge";
  let wasSaving = false;

  async function check() {
    const { warning } = await apiFetch({ path: "/selvedge/v1/status" });
    const notices = data.dispatch("core/notices");
    if (warning) {
      notices.createWarningNotice(warning, { id });
    } else {
      notices.removeNotice(id);
    }
  }

  data.subscribe(() => {
    const records = data.select("core").__experimentalGetEntitiesBeingSaved?.() ?? [];
    const isSaving = records.length > 0 || Boolean(data.select("core/editor")?.isSavingPost());
    const hasSaved = wasSaving && !isSaving;
    wasSaving = isSaving;
    if (hasSaved) {
      check().catch(console.error);
    }
  });
})(window.wp);
