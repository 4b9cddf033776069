<?php

declare(strict_types=1);

namespace Selvedge\Write;

use Selvedge\Bookkeeping;
use Selvedge\Outbox;
use Selvedge\Read\Sources;
use Selvedge\Read\Transients;
use Selvedge\Registry;
use Selvedge\Tags;
use WP_Comment;
use WP_Post;
use WP_Term;

/**
 * Listens for writes. Each method is named in ACTIONS, and takes the arguments of its action.
 */
final class Hooks
{
    private const ACTIONS = [
        'beforePost' => ['pre_post_update', 'before_delete_post', 'delete_attachment'],
        'postCleaned' => ['clean_post_cache'],
        'postInserted' => ['wp_insert_post'],
        'attachmentAdded' => ['add_attachment'],
        'attached' => ['wp_media_attach_action'],
        'postRecounted' => ['wp_update_comment_count'],
        'postSaved' => ['wp_after_insert_post'],
        'file' => ['delete_attachment'],
        'postMeta' => ['added_post_meta', 'updated_post_meta', 'delete_post_meta'],
        'postTerms' => ['added_term_relationship', 'deleted_term_relationships'],
        'termRecount' => ['edit_term_taxonomy'],
        'term' => ['created_term', 'edit_terms', 'edited_term', 'pre_delete_term'],
        'termMeta' => ['added_term_meta', 'updated_term_meta', 'delete_term_meta'],
        'comment' => ['wp_insert_comment', 'delete_comment'],
        'commentEdit' => ['wp_update_comment_data'],
        'commentText' => ['edit_comment'],
        'commentStatus' => ['transition_comment_status'],
        'commentMeta' => ['added_comment_meta', 'updated_comment_meta', 'deleted_comment_meta'],
        'user' => ['deleted_user'],
        'userMeta' => ['added_user_meta', 'updated_user_meta', 'delete_user_meta'],
        'option' => ['added_option', 'deleted_option'],
        'optionUpdated' => ['updated_option'],
        'sticky' => ['update_option_sticky_posts', 'add_option_sticky_posts'],
        'networkOption' => ['add_site_option', 'update_site_option', 'delete_site_option'],
        'transientChanged' => [Transients::CHANGED_ACTION],
        'transientFilled' => [Transients::FILLED_ACTION],
        'transientMade' => [Transients::MADE_ACTION],
        'transientRestored' => [Transients::RESTORED_ACTION],
        'transientDeleted' => ['deleted_transient', 'deleted_site_transient'],
        'blog' => ['wp_update_site', 'wp_delete_site', 'wp_insert_site'],
        'site' => ['switch_theme', 'customize_save_after', 'add_link', 'edit_link', 'deleted_link'],
        'code' => ['upgrader_process_complete', 'activated_plugin', 'deactivated_plugin', Registry::UNUSABLE_ACTION],
        'fileEdit' => ['load-theme-editor.php', 'load-plugin-editor.php', 'wp_ajax_edit-theme-plugin-file'],
        'own' => ['selvedge_purge'],
    ];

    private Changes $changes;
    private Objects $objects;

    public static function register(Changes $changes): void
    {
        $self = new self();
        $self->changes = $changes;
        $self->objects = new Objects($changes);
        foreach (self::ACTIONS as $method => $actions) {
            $listener = static function (...$arguments) use ($self, $method) {
                // Plugins fire these actions too, with arguments of their own. That must not break a save.
                try {
                    $self->$method(...$arguments);
                } catch (\Throwable $error) {
                    $self->site();
                }
                // One of them is a filter.
                return $arguments[0] ?? null;
            };
            foreach ($actions as $action) {
                // WordPress's own handler of a file edit ends the request.
                add_action($action, $listener, $method === 'fileEdit' ? 0 : 10, 3);
            }
        }
        // First before WordPress ends the response, and twice more for what other plugins write at shutdown.
        add_action('shutdown', static function () use ($changes): void {
            AtExit::run([$changes, 'sendAtExit']);
            $changes->sendAtShutdown(is_admin() || wp_doing_cron());
        }, 0);
        add_action('shutdown', static fn() => $changes->send(), PHP_INT_MAX);
        add_action(Outbox::RETRY_EVENT, static fn() => PHP_SAPI === 'cli' && $changes->send(true));
    }

    private function beforePost($id): void
    {
        $this->changes->post((int) $id)->remember(get_post($id))->isExplained = true;
    }

    /** `$post` is the cached copy, and so usually the row as it was before the write. */
    private function postCleaned($id, WP_Post $post): void
    {
        $this->changes->post((int) $id)->remember($post)->wasCleaned = true;
    }

    private function postInserted($id, $post, $isUpdate): void
    {
        $isUpdate || $this->attachmentAdded($id);
    }

    private function attachmentAdded($id): void
    {
        $change = $this->changes->post((int) $id);
        [$change->before, $change->hasBefore, $change->isExplained] = [null, true, true];
    }

    /** The Media Library sets an upload's parent by SQL. */
    private function attached($action, $id, $parent): void
    {
        $this->changes->tag("post-$id", "link-$id", "under-$parent", 'attachment.post_parent', 'write-attachment');
    }

    private function postRecounted($id): void
    {
        $this->changes->post((int) $id)->isExplained = true;
    }

    private function postSaved($id, WP_Post $post): void
    {
        if ($post->post_type === 'wp_global_styles') {
            // WordPress 6.1 keeps the old styles for a minute, in which the edge would fetch them again.
            delete_transient('global_styles_' . get_stylesheet());
        }
        $this->changes->sendIfLong();
    }

    /** An upload is not served by PHP, so it has no tags. The prefix covers its other sizes too. */
    private function file($id): void
    {
        $path = (string) wp_parse_url((string) wp_get_attachment_url($id), PHP_URL_PATH);
        $stem = preg_replace('/(-scaled|-rotated)?(-e\d{13})?\.\w+$/', '', $path, 1, $isFile);
        $isFile && $this->changes->prefix(str_replace('*', '%2A', $stem));
    }

    private function postMeta($metaIds, $id, $key): void
    {
        $this->field('post', $metaIds, (int) $id, (string) $key);
    }

    /** @param int|int[] $metaIds */
    private function field(string $type, $metaIds, int $id, string $key): void
    {
        global $wpdb;
        $ids = [$id];
        if ($id <= 0) {
            // A key can be deleted from all that have it at once.
            $rows = implode(',', wp_parse_id_list($metaIds));
            $rowId = $type === 'user' ? 'umeta_id' : 'meta_id';
            $ids = $wpdb->get_col("SELECT {$type}_id FROM " . _get_meta_table($type) . " WHERE $rowId IN ($rows)");
        }
        foreach ($ids as $owner) {
            $this->changes->named->field($type, (int) $owner, $key);
        }
    }

    private function postTerms($id, $termTaxonomyIds): void
    {
        array_push($this->changes->post((int) $id)->terms, ...wp_parse_id_list((array) $termTaxonomyIds));
    }

    private function termRecount($termTaxonomyId): void
    {
        $this->changes->beforeRecount((int) $termTaxonomyId);
    }

    /** It is called both before and after an edit, for the old slug and parent and for the new. */
    private function term($id): void
    {
        $this->objects->term((int) $id);
        $term = doing_action('pre_delete_term') ? get_term((int) $id) : null;
        // Deleting a term gives its children another parent.
        foreach ($term instanceof WP_Term ? get_term_children($id, $term->taxonomy) : [] as $below) {
            $this->changes->tag("term-$below", "termlink-$below");
        }
    }

    private function termMeta($metaIds, $id, $key): void
    {
        $this->field('term', $metaIds, (int) $id, (string) $key);
    }

    /** Spam and comments that await approval are on no page, and must not cost hits. */
    private function comment($id): void
    {
        $comment = get_comment($id);
        $comment && $comment->comment_approved === '1' && $this->commentStatus('approved', '', $comment);
    }

    private function commentStatus($new, $old, WP_Comment $comment): void
    {
        if ($new === 'approved' || $old === 'approved') {
            $this->objects->commentsOf((int) $comment->comment_post_ID);
        }
    }

    /** Only a new date or post moves a comment in the lists that do not show it yet. */
    private function commentEdit(array $new, array $old): void
    {
        if ($new['comment_date'] !== $old['comment_date'] || $new['comment_post_ID'] != $old['comment_post_ID']) {
            $this->comment($old['comment_ID']);
        }
    }

    private function commentText($id): void
    {
        $this->objects->commentText((int) $id);
    }

    private function commentMeta($metaIds, $id): void
    {
        $this->commentText($id);
    }

    private function user($id): void
    {
        $this->objects->user((int) $id);
    }

    private function userMeta($metaIds, $id, $key): void
    {
        $this->field('user', $metaIds, (int) $id, (string) $key);
    }

    private function option($name): void
    {
        $this->changes->named->option((string) $name);
    }

    /** As an admin page is opened, plugins note the time in the options that also hold their settings. */
    private function optionUpdated($name, $old, $new): void
    {
        $isBrowsing = is_admin() && ($_SERVER['REQUEST_METHOD'] ?? '') === 'GET'
            && !preg_grep('/nonce/', array_keys($_GET));
        if (!$isBrowsing || !Bookkeeping::isTouch($old, $new, time())) {
            $this->option($name);
        }
    }

    private function transientChanged($name): void
    {
        $this->changes->named->transient((string) $name);
    }

    private function transientFilled($name): void
    {
        $this->changes->named->filledTransient((string) $name);
    }

    private function transientMade($name): void
    {
        $this->changes->named->madeTransient((string) $name);
    }

    private function transientRestored($name): void
    {
        $this->changes->named->forgetTransient(Transients::dropped((string) $name));
    }

    /**
     * A plugin that has saved something drops every transient that might follow from it. Their sources say which
     * do. One that is dropped later, or for no reason that shows here, purges the pages that have it.
     */
    private function transientDeleted($key): void
    {
        $name = Transients::name(substr((string) current_action(), strlen('deleted_')), (string) $key);
        if (Transients::isCores($name)) {
            return;
        }
        $id = Transients::id($name, Tags::prefix());
        $statements = $this->changes->statements;
        $sources = $statements->wroteContentLast() ? Sources::load([$id])[$id] ?? [] : [];
        $isExplained = Transients::followsFromDatabase($sources) && $statements->mayHaveWrittenAny($sources);
        $this->changes->named->transient($isExplained ? Transients::dropped($name) : $name);
        Sources::forget($id);
    }

    /** Adding the option passes its name in place of an old list. */
    private function sticky($old, $new): void
    {
        [$old, $new] = [is_array($old) ? $old : [], (array) $new];
        foreach (array_merge(array_diff($old, $new), array_diff($new, $old)) as $id) {
            $this->changes->tag('sticky', "post-$id", "link-$id");
        }
    }

    private function networkOption($name): void
    {
        $this->changes->named->networkOption((string) $name);
    }

    /** Every save of a post updates its site's `last_updated`, which changes no page. */
    private function blog(\WP_Site $site, $old = null): void
    {
        $ignored = ['last_updated' => ''];
        if (!$old instanceof \WP_Site || $ignored + $site->to_array() != $ignored + $old->to_array()) {
            $this->changes->sharedTag(Tags::blog((int) $site->blog_id));
        }
    }

    private function site(): void
    {
        $this->changes->site('action', (string) current_action());
    }

    /** This plugin's own activation counts too, since the pages that were stored before it have no other tag. */
    private function code(): void
    {
        $this->changes->startAgain((string) current_action());
    }

    /** WordPress has no action for a file that its editors have saved. */
    private function fileEdit(): void
    {
        if (isset($_POST['newcontent']) && (current_user_can('edit_themes') || current_user_can('edit_plugins'))) {
            $this->code();
        }
    }

    private function own($tags): void
    {
        $this->changes->cause('action', 'selvedge_purge');
        $this->changes->sharedTag(...array_map('rawurlencode', array_map('strval', array_values((array) $tags))));
    }
}
